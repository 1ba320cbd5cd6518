import pytest
from django.core.management import CommandError, call_command

from kandev.core.errors import Forbidden
from tasks import lifecycle
from tasks.lifecycle.dispatch import file_reports
from tests.factories import RepositoryFactory, TaskFactory, build_user_actor
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task
from workflows import builtin
from workflows.lint import lint_workflow
from workflows.queries import get_workflow_definition

BUILD_STEP_NAMES = ("In progress", "Build", "Verify", "Work")


@pytest.fixture
def create_task_in_workflow(run_commit_hooks, workspace):
    builtin.install_builtin_workflows(workspace)
    return lambda name, **fields: TaskFactory(workflow=workspace.workflows.get(name=name), **fields)


def test_builtin_workflows_install_once_with_kanban_first_no_findings_and_signal_gates(workspace):
    assert builtin.install_builtin_workflows(workspace).warnings == []
    assert builtin.install_builtin_workflows(workspace).created == []
    assert workspace.workflows.first().name == "Kanban"
    for workflow in workspace.workflows.all():
        assert lint_workflow(workflow) == []
        for step in get_workflow_definition(workflow.id).steps:
            assert step.required_checks == (("*",) if step.name in BUILD_STEP_NAMES else ())
            assert not step.starts_agent or (step.auto_advance_requires_signal and step.waits_for_children)


def test_delegate_parent_waits_until_its_subtasks_end_even_if_one_fails(create_task_in_workflow):
    parent = create_task_in_workflow("Delegate")
    split_turn = claim_next_turn(parent)
    completed_child, failed_child = (TaskFactory(parent=parent, actor=split_turn.actor) for _ in range(2))
    split_turn.finish()
    assert (get_step_name(parent), get_step_name(completed_child), get_wait_reason(parent).kind) == (
        "Wait",
        "Work",
        "children",
    )
    claim_next_turn(completed_child).finish("It works.")
    lifecycle.set_state(failed_child, build_user_actor(), "FAILED")
    verify_turn = claim_next_turn(parent)
    assert "It works." in verify_turn.prompt
    assert f'FAILED: "{failed_child.title}"' in verify_turn.prompt
    verify_turn.finish()
    assert reload_task(parent).state == "COMPLETED"


def test_delegate_parent_that_signals_blockers_skips_the_wait_step(create_task_in_workflow):
    parent = create_task_in_workflow("Delegate")
    claim_next_turn(parent).finish(blockers="nothing to delegate")
    claim_next_turn(parent).finish()
    assert reload_task(parent).state == "COMPLETED"


def test_delegate_parent_without_subtasks_waits_for_a_user_to_complete_the_step(create_task_in_workflow):
    parent = create_task_in_workflow("Delegate")
    claim_next_turn(parent).finish()
    assert get_wait_reason(parent).needs_person
    lifecycle.complete_step_manually(parent, build_user_actor())
    claim_next_turn(parent).finish()
    assert reload_task(parent).state == "COMPLETED"


def test_kanban_task_waits_in_backlog_and_moves_to_review_after_its_turn(create_task_in_workflow):
    task = create_task_in_workflow("Kanban")
    assert (get_step_name(task), claim_run()) == ("Backlog", None)
    lifecycle.start_task(task, build_user_actor())
    claim_next_turn(task).finish()
    assert get_step_name(task) == "Review"


def test_message_moves_a_kanban_task_back_and_only_a_user_completes_it(create_task_in_workflow):
    task = create_task_in_workflow("Kanban")
    done_step_id = task.workflow.steps.last().id
    for _ in range(2):
        lifecycle.send_message(task, build_user_actor(), "Please go on.")
        turn = claim_next_turn(task)
        assert get_step_name(task) == "In progress"
        with pytest.raises(Forbidden, match="approval"):
            lifecycle.move_task(task, turn.actor, step_id=done_step_id)
        turn.finish()
        assert get_step_name(task) == "Review"
    lifecycle.move_task(task, build_user_actor(), step_id=done_step_id)
    assert reload_task(task).state == "COMPLETED"


def create_repository_task(create_task_in_workflow, workspace, workflow_name, checks):
    repository = RepositoryFactory(workspace=workspace, checks=checks)
    return create_task_in_workflow(workflow_name, repositories=[{"repository_id": repository.id}])


def test_kanban_task_reaches_review_only_when_every_check_of_its_repository_passes(create_task_in_workflow, workspace):
    task = create_repository_task(create_task_in_workflow, workspace, "Kanban", {"tests": "a", "lint": "b"})
    lifecycle.start_task(task, build_user_actor())
    for is_lint_passing, expected_step_name in ((False, "In progress"), (True, "Review")):
        claim_next_turn(task).finish()
        claim = claim_run()
        assert set(claim.commands) == {"tests", "lint"}
        results = [
            {"name": name, "passed": name == "tests" or is_lint_passing, "output": ""} for name in claim.commands
        ]
        file_reports.finish_checks(task.id, claim.run_id, results)
        assert get_step_name(task) == expected_step_name


def test_repository_without_checks_has_no_check_run(create_task_in_workflow, workspace):
    task = create_repository_task(create_task_in_workflow, workspace, "Subtask", {})
    turn = claim_next_turn(task)
    assert "checks" not in turn.prompt
    turn.finish()
    assert (reload_task(task).state, task.runs.filter(kind="check").count()) == ("COMPLETED", 0)


def test_agent_may_set_completed_only_if_the_repository_has_no_checks(create_task_in_workflow, workspace):
    task = create_repository_task(create_task_in_workflow, workspace, "Subtask", {"tests": "a"})
    with pytest.raises(Forbidden, match="checks"):
        lifecycle.set_state(task, claim_next_turn(task).actor, "COMPLETED")
    task = create_repository_task(create_task_in_workflow, workspace, "Subtask", {})
    lifecycle.set_state(task, claim_next_turn(task).actor, "COMPLETED")
    assert reload_task(task).state == "COMPLETED"


def test_split_prompt_asks_for_a_signal_without_contradiction_and_names_blocked_by(create_task_in_workflow):
    split_prompt = claim_next_turn(create_task_in_workflow("Delegate")).prompt
    assert "signal at once" in split_prompt and "without signalling" not in split_prompt
    subtask_prompt = claim_next_turn(create_task_in_workflow("Subtask")).prompt
    assert "without signalling" in subtask_prompt and "`blocked_by`" in subtask_prompt


def test_message_during_a_review_returns_the_task_to_build(create_task_in_workflow):
    task = create_task_in_workflow("Build and review")
    claim_next_turn(task).finish()
    review = claim_next_turn(task)
    assert "Request changes only for" in review.prompt and task.description in review.prompt
    lifecycle.send_message(task, build_user_actor(), "Rename it.")
    assert "Rename it." in claim_next_turn(task).prompt and get_step_name(task) == "Build"


def test_existing_workspace_imports_a_builtin_workflow_by_name(workspace, admin_client):
    form = {"workspace": workspace.id, "builtin_name": "pull-request"}
    assert "Would create “Pull request”" in admin_client.post("/admin/workflows/workflow/import/", form).text
    call_command("workflow", "import", "builtin:pull-request", workspace=str(workspace.id))
    assert workspace.workflows.get().name == "Pull request"
    with pytest.raises(CommandError, match="Choose from: kanban"):
        call_command("workflow", "import", "builtin:missing", workspace=str(workspace.id))
