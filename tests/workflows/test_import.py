import json

import pytest

from kandev.core.errors import ApplicationError, Conflict
from tests.factories import WORK, ProfileFactory, TaskFactory, WorkflowFactory, WorkspaceFactory, create_workflow
from tests.support.fake_runner import get_step_name
from tests.workflows.document_builders import (
    build_agent_fields,
    build_document,
    build_move,
    build_step,
    build_workflow,
    build_workflow_file,
)
from workflows.models import AgentProfile, Workflow
from workflows.queries import get_workflow_definition
from workflows.serialization import duplicate_workflow, export_document, import_document

SONNET = {"agent_name": "Claude", "model": "sonnet", "mode": "plan"}


def export_workspace(workspace):
    return json.loads(export_document(workspace.workflows.all(), "json"))


def test_step_references_resolve_by_position_regardless_of_list_order(workspace):
    target = {"kind": "step", "step_position": 10}
    last = build_step("Done", position=30, wip_limit=1, pull_from_step_position=10, session_target=target)
    report = import_document(
        workspace, build_workflow_file(last, build_step("Work", position=10, **build_agent_fields(build_move(to=30))))
    )
    work, done = get_workflow_definition(Workflow.objects.get().id).steps
    assert (report.created, report.warnings, work.name) == (["Mine"], [], "Work")
    assert next(work.get_moves()).step_id == done.id
    assert done.pull_from_step_id == done.session_target.step_id == work.id


def test_omitted_booleans_are_false(workspace):
    import_document(workspace, build_workflow_file({"name": "Only"}, version=1))
    assert not Workflow.objects.get().steps.get().allow_manual_move


@pytest.mark.parametrize(
    ("final_step", "completes"),
    [
        ({"name": "APPROVED"}, True),
        ({"name": "Shipped"}, False),
        (build_step("Done", complete_task_on_enter=False), False),
    ],
)
def test_version_1_final_step_completes_by_name_unless_the_flag_is_set(workspace, final_step, completes):
    report = import_document(workspace, build_workflow_file({"name": "Complete"}, final_step, version=1))
    assert [step.complete_task_on_enter for step in Workflow.objects.get().steps.all()] == [False, completes]
    assert 'step "Complete": Despite its name it does not complete the task' in report.warnings[0]


@pytest.mark.parametrize(
    ("invalid_step", "message"),
    [
        (build_step("A", wip_limit=-1), 'step "A": wip_limit'),
        (build_step("A", prompt="\x00"), 'step "A": prompt'),
        (build_step("A", is_start_step="perhaps"), 'step "A": is_start_step'),
        (build_step("A", position=1), 'position: "A" has 1 too'),
        ({"name": "A"}, 'step "A": complete_task_on_enter'),
        ({"color": "red"}, 'step "#1": name'),
        ("A", 'step "#1": Must be a map'),
        (build_step("A", events={"on_commit": []}), "unknown trigger 'on_commit'"),
        (build_step("A", events={"on_enter": [{"type": "run_deployment"}]}), "unknown action 'run_deployment'"),
        (build_step("A", **build_agent_fields(build_move(wait_for_quorum={}))), "wait_for_quorum.role"),
        (build_step("A", **build_agent_fields(build_move(to=7))), "no step has position 7"),
        (build_step("A", **build_agent_fields({"type": "move_to_step"})), "give the position of a step"),
        (build_step("A", pull_from_step_position=0), "pull from each other"),
        (build_step("A", session_target={"kind": "step"}), "session_target.step_position"),
    ],
)
def test_invalid_step_rejects_the_whole_file_and_is_named_in_the_error(workspace, invalid_step, message):
    content = build_document(
        build_workflow(name="Good", agent_profile=SONNET), build_workflow(invalid_step, build_step("Done"), name="Bad")
    )
    with pytest.raises(ApplicationError, match=f'Workflow "Bad".*{message}'):
        import_document(workspace, content, may_create_profiles=True)
    assert not Workflow.objects.exists()
    assert not AgentProfile.objects.filter(agent_id="claude").exists()


@pytest.mark.parametrize("content", ["", "[]", "words", '{"type": "other"}', build_document(version=4)])
def test_content_that_is_not_a_workflow_file_is_rejected(workspace, content):
    with pytest.raises(ApplicationError, match="version"):
        import_document(workspace, content)


def test_dry_run_gives_the_same_report_and_stores_nothing(workspace):
    content = build_workflow_file(agent_profile=SONNET)
    dry_run_report = import_document(workspace, content, dry_run=True, may_create_profiles=True)
    assert (Workflow.objects.count(), AgentProfile.objects.count()) == (0, 1)
    assert dry_run_report == import_document(workspace, content, may_create_profiles=True)


def test_workflow_with_an_existing_name_is_skipped(workspace):
    WorkflowFactory(workspace=workspace, name="Mine")
    report = import_document(
        workspace, build_document(build_workflow(), build_workflow(name="New"), build_workflow(name="New"))
    )
    assert (report.created, report.skipped) == (["New"], ["Mine", "New"])


def test_update_matches_steps_by_name_and_does_not_move_tasks(workspace):
    import_document(workspace, build_workflow_file(build_step("Todo"), build_step("Old"), build_step("Done")))
    task = TaskFactory(workflow=Workflow.objects.get())
    updated_content = build_workflow_file(
        build_step("First", **build_agent_fields(build_move(to=1))),
        build_step("Todo", color="red"),
        build_step("Done"),
        description="New",
    )
    assert import_document(workspace, updated_content, update=True).updated == ["Mine"]
    first, todo, _ = get_workflow_definition(task.workflow_id).steps
    assert next(first.get_moves()).step_id == todo.id == task.workflow_step_id
    assert (get_step_name(task), Workflow.objects.get().description) == ("Todo", "New")


def test_update_that_omits_a_step_with_tasks_is_rolled_back(workspace):
    import_document(workspace, build_workflow_file(build_step("Todo"), build_step("Done")))
    TaskFactory(workflow=Workflow.objects.get())
    original_export = export_workspace(workspace)
    with pytest.raises(Conflict, match='"Todo" is used by 1 task'):
        import_document(workspace, build_document(build_workflow(name="Other"), build_workflow()), update=True)
    assert export_workspace(workspace) == original_export


def test_update_with_an_ambiguous_workflow_name_raises_conflict(workspace):
    WorkflowFactory.create_batch(2, workspace=workspace, name="Mine")
    with pytest.raises(Conflict, match="Rename"):
        import_document(workspace, build_workflow_file(), update=True)


@pytest.mark.parametrize(
    ("existing", "spec"),
    [
        ({"agent_id": "claude", "model": "sonnet", "mode": "plan"}, SONNET),
        ({"agent_id": "claude"}, {"agent_name": "claude-acp", "model": "default"}),
        ({"name": "Planner", "agent_id": "codex", "model": "big"}, {"agent_name": "planner"}),
    ],
)
def test_profile_is_matched_by_preset_or_name(workspace, existing, spec):
    ProfileFactory(agent_id="claude", model="other")
    profile = ProfileFactory(**existing)
    assert not import_document(workspace, build_workflow_file(agent_profile=spec)).warnings
    assert Workflow.objects.get().agent_profile == profile


def test_staff_import_creates_one_preset_profile_and_drops_the_command(workspace):
    spec = {**SONNET, "command": ["other"], "env_vars": {"KEY": "secret"}, "auto_approve": True}
    content = build_workflow_file(build_step("Done", agent_profile=spec), agent_profile=spec)
    report = import_document(workspace, content, may_create_profiles=True)
    created_profile = AgentProfile.objects.get(agent_id="claude")
    assert (
        created_profile.model,
        created_profile.mode,
        created_profile.command,
        created_profile.env_vars,
        created_profile.auto_approve,
    ) == ("sonnet", "plan", [], {}, False)
    assert "command, env_vars, auto_approve is dropped" in report.warnings[0]
    assert export_workspace(workspace)["workflows"][0]["agent_profile"] == SONNET


@pytest.mark.parametrize(("spec", "is_staff"), [(SONNET, False), ({"agent_name": "Unheard of"}, True)])
def test_unmatched_profile_gives_a_warning_stays_unset_and_is_exported(workspace, spec, is_staff):
    report = import_document(
        workspace, build_workflow_file(build_step("Done", agent_profile=spec)), may_create_profiles=is_staff
    )
    assert "No profile matches" in report.warnings[0]
    assert (AgentProfile.objects.count(), Workflow.objects.get().steps.get().agent_profile) == (1, None)
    assert export_workspace(workspace)["workflows"][0]["steps"][0]["agent_profile"] == spec


def test_export_omits_the_profile_command_and_environment(workspace):
    profile = ProfileFactory(name="Own", command=["run-me"], env_vars={"KEY": "secret"})
    WorkflowFactory(workspace=workspace, agent_profile=profile)
    assert export_workspace(workspace)["workflows"][0]["agent_profile"] == {"agent_name": "Own"}


def test_unknown_keys_give_warnings_and_are_exported(workspace):
    events = {"on_enter": [{"type": "auto_start_agent", "note": 1, "config": {"speed": 2}}]}
    content = build_document(build_workflow(build_step("Done", promt="Hello", events=events), icon="star"), author="me")
    warnings = "\n".join(import_document(workspace, content).warnings)
    assert all(key in warnings for key in ("`author`", "`icon`", "`note`", "`speed`", "did you mean `prompt`"))
    exported_document = export_workspace(workspace)
    [done] = exported_document["workflows"][0]["steps"]
    assert (exported_document["author"], exported_document["workflows"][0]["icon"], done["promt"], done["events"]) == (
        "me",
        "star",
        "Hello",
        events,
    )


@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"agent_profile": {**SONNET, "config_options": {}}, "disable_unclassified_fallback": False}, 2),
        ({"agent_profile": {**SONNET, "config_options": {"effort": "high"}}}, 3),
        ({"stage_type": "review"}, 3),
    ],
)
def test_export_writes_the_lowest_sufficient_version(workspace, fields, version):
    import_document(workspace, build_workflow_file(build_step("Done", **fields), version=3, agent_profile=SONNET))
    exported_document = export_workspace(workspace)
    assert exported_document["version"] == version
    assert ("config_options" in exported_document["workflows"][0]["agent_profile"]) == (version == 3)


def test_subtask_workflow_is_resolved_by_name_within_the_workspace(workspace):
    WorkflowFactory(workspace=WorkspaceFactory(), name="Elsewhere")
    content = build_document(
        build_workflow(subtask_workflow="Later"), build_workflow(name="Later", subtask_workflow="Elsewhere")
    )
    report = import_document(workspace, content)
    workflow, later_workflow = workspace.workflows.all()
    assert (get_workflow_definition(workflow.id).subtask_workflow_id, later_workflow.subtask_workflow) == (
        later_workflow.id,
        None,
    )
    assert 'No workflow is named "Elsewhere"' in report.warnings[0]
    assert export_workspace(workspace)["workflows"][1]["subtask_workflow"] == "Elsewhere"


def test_duplicate_has_new_steps_an_unused_name_and_the_same_profile(workspace):
    import_document(
        workspace, build_workflow_file(build_step("Work", **build_agent_fields(build_move(to=1))), build_step("Done"))
    )
    original = Workflow.objects.get()
    original.agent_profile = ProfileFactory.create_batch(2, name="Twin")[1]
    copies = [duplicate_workflow(original), duplicate_workflow(original)]
    assert [copy.name for copy in copies] == ["Mine (copy)", "Mine (copy 2)"]
    definition = get_workflow_definition(copies[0].id)
    assert next(definition.steps[0].get_moves()).step_id == definition.steps[1].id
    assert definition.agent_profile_id == original.agent_profile_id


def test_import_of_200_steps_uses_at_most_20_queries(workspace, django_assert_max_num_queries):
    with django_assert_max_num_queries(20):
        import_document(workspace, build_workflow_file(*(build_step(f"s{index}", **WORK) for index in range(200))))


def test_update_keeps_the_current_profile_when_another_has_the_same_spec(workspace):
    ProfileFactory(agent_id="claude", command=[])
    sandboxed = ProfileFactory(agent_id="claude", command=["sandbox", "claude"])
    workflow = create_workflow({"agent_profile": sandboxed}, workspace=workspace, agent_profile=sandboxed)
    import_document(workspace, export_document([workflow]), update=True)
    workflow.refresh_from_db()
    assert workflow.agent_profile == workflow.steps.get().agent_profile == sandboxed


def test_file_above_the_total_step_limit_is_rejected(workspace):
    steps = [build_step(f"s{index}") for index in range(200)]
    with pytest.raises(ApplicationError, match="2,000 steps at most"):
        import_document(
            workspace, build_document(*(build_workflow(*steps, name=f"w{index}") for index in range(11))), dry_run=True
        )
