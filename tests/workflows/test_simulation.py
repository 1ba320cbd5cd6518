"""The simulator, compared with the lifecycle: each line of a trace is replayed on a real task."""

import re

import pytest

from tasks import lifecycle
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.landing_reports import LandingResult, finish_landing
from tasks.worktree_spec import BaseConflict
from tests.factories import (
    AUTO_START,
    NEXT,
    QUEUE_RUN,
    ProfileFactory,
    RepositoryFactory,
    TaskFactory,
    build_user_actor,
)
from tests.lifecycle.test_heartbeats import advance_clock
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, list_events, reload_task
from tests.workflows.document_builders import (
    build_agent_fields,
    build_merge_fields,
    build_move,
    build_step,
    build_workflow_file,
    parse_definition,
)
from workflows import builtin
from workflows.engine.quorum import Verdict
from workflows.models import SavedPrompt
from workflows.serialization import import_document
from workflows.simulation import Scenario, simulate_workflow
from workflows.simulation.reviews import DEFAULT_AGENT_NAME, REASON
from workflows.simulation.stages import BLOCKERS, CONFLICT, HANDOFF, MERGE_COMMAND, OUTPUT, SUMMARY
from workflows.simulation.task import FILES as FILES_PLACEHOLDER

FILES = {name: path.read_text() for name, path in zip(builtin.WORKFLOW_NAMES, builtin.WORKFLOW_FILES, strict=True)}
DONE = build_step("Done")
DATA = {"type": "set_workflow_data", "config": {"key": "k", "value": {"é": 1}}}
WAKE = {"type": "queue_run", "config": {"reason": "Look.", "payload": {"é": 1}}}
FILES["checked"] = build_workflow_file(
    build_step("A", required_checks=["tests"], signal_reminders=1, **build_agent_fields()), DONE
)
FILES["sent back"] = build_workflow_file(
    build_step("A", prompt="Round {step_entry_number}", **build_agent_fields()),
    build_step(
        "B", required_checks=["tests"], **build_agent_fields(build_move("previous", checks="failed"), build_move())
    ),
    DONE,
)
FILES["woken"] = build_workflow_file(
    build_step("A", **build_agent_fields(on_children_completed=QUEUE_RUN)), build_step("Done", events=AUTO_START)
)
BUILD = build_step("Build", required_checks=["*"], max_visits=2, **build_agent_fields())
FILES["merged"] = build_workflow_file(BUILD, build_step("Merge", **build_merge_fields()), DONE)
FILES["merged with handler"] = build_workflow_file(
    BUILD, build_step("Merge", **build_merge_fields(on_merge_failed=[build_move("previous")])), DONE
)
FILES["merged on completion"] = build_workflow_file(BUILD, build_step("Done", **build_merge_fields(on_merged=[])))
FILES["merged by user"] = build_workflow_file(
    BUILD,
    build_step("Review", events={"on_merged": NEXT}),
    build_step("Announce", **build_agent_fields()),
    DONE,
)
FILES["external"] = build_workflow_file(
    build_step("A", **build_agent_fields(build_move(approval=True), on_heartbeat=[WAKE], on_approval_resolved=[WAKE])),
    build_step("B", **build_agent_fields()),
    build_step("C", events={"on_heartbeat": NEXT}),
    DONE,
)
FILES["varied"] = build_workflow_file(
    build_step("A", prompt="@rules {task_title}", events={"on_enter": [{"type": "enable_plan_mode"}, DATA, WAKE]}),
    build_step(
        "B",
        agent_profile={"agent_name": "Other"},
        prompt="{data.k}",
        **build_agent_fields(on_exit=[{"type": "disable_plan_mode"}]),
    ),
    build_step("C", profile_session_end_policy="complete", events={**AUTO_START, "on_turn_complete": NEXT}),
    build_step(
        "D",
        session_target={"kind": "step", "step_position": 1},
        **build_agent_fields(on_children_completed=[WAKE, build_move()]),
    ),
    build_step("E", **build_agent_fields()),
    build_step("F", profile_session_start_policy="new", **build_agent_fields()),
    DONE,
    prompt="For all of {task_id}.",
)


def run_simulation(content, *outcomes):
    """A `Verdict` among `outcomes` is the decision of one round of reviews."""
    scenario = Scenario(
        outcomes=[outcome for outcome in outcomes if not isinstance(outcome, Verdict)],
        decisions=[[outcome] for outcome in outcomes if isinstance(outcome, Verdict)],
        saved_prompts={"rules": "Be brief."},
    )
    return list(simulate_workflow(parse_definition(content), scenario))


def mask_uuids(text):
    return re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID", text)


def mask_files_section(prompt):
    return re.sub(r"You work on the branch .*?(?=\n\n)", FILES_PLACEHOLDER, prompt, flags=re.DOTALL)


def replay_trace_line(task, line, turn):
    """Perform the action of an agent, a check or a user that the trace line describes."""
    if line.startswith("The agent signals"):
        turn.finish(handoff=HANDOFF, blockers=BLOCKERS if "with blockers" in line else "")
    elif line.startswith("The agent ends"):
        turn.end()
    elif " decides: " in line:
        if task.runs.filter(kind="setup", status="ready").exists():  # The fake runner has recorded no revision.
            claim = claim_run()
            file_reports.finish_setup(task.id, claim.run_id, claim.worktree)
        review = claim_next_turn(task)
        lifecycle.record_agent_decision(task.id, review.actor, Verdict(line.split()[-1].rstrip(".")), REASON)
        review.end()
    elif line.startswith("Two subtasks"):
        idle_workflow = task.workspace.workflows.get(name="Idle")
        children = [TaskFactory(parent=task, workflow=idle_workflow, title=f"Subtask {number}") for number in (1, 2)]
        if reload_task(task).runs.filter(status="running").exists():
            turn.end()
        for child, state in zip(children, re.findall("COMPLETED|FAILED", line), strict=True):
            child.state, child.summary = state, SUMMARY
            child.save()
    elif line.startswith(("The check", "Checks pass")):
        file_reports.finish_checks(
            task.id, claim_run().run_id, [{"name": "tests", "passed": "pass" in line, "output": OUTPUT}]
        )
    elif line == "A user requests the merge.":
        lifecycle.merge_task(task, build_user_actor(), current_revision="edited")
    elif line.startswith("The merge"):
        claim = claim_run()
        repository_id = task.repositories.get().id
        conflict = BaseConflict(repository_id=repository_id, message=CONFLICT, subdirectory="", command=MERGE_COMMAND)
        result = LandingResult(worktree=claim.worktree, conflict=conflict if "fails" in line else None)
        finish_landing(task.id, claim.run_id, result)
    elif line.startswith("The task is idle"):
        advance_clock()
    elif "waits for approval" in line:
        lifecycle.approve_move(task, build_user_actor())
    elif line.endswith(": a person moved it here"):
        lifecycle.move_task(task, build_user_actor(), step_id=task.workflow.steps.get(name=line.partition(":")[0]).id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "outcomes", "expected_end_kind"),
    [
        # tests/workflows/test_pull_request_steps.py has the path of a pull request.
        *((name, [], "completed") for name in builtin.WORKFLOW_NAMES if name != "pull-request"),
        ("delegate", [("failed_child", "")], "completed"),
        ("delegate", [("blockers", "Split"), ("failed_child", "Verify")], "completed"),
        ("delegate", [("subtasks", "Split")], "completed"),
        ("delegate", [("halt", "Verify")], "stopped"),
        ("subtask", [("blockers", "")], "stopped"),
        ("subtask", [("blockers", ""), ("failed_check", "")], "stopped"),
        ("build-and-review", [Verdict.CHANGES_REQUESTED] * 2, "completed"),
        ("build-and-review", [Verdict.REJECTED] * 3, "stopped"),
        ("checked", [("halt", ""), ("failed_check", "")], "completed"),
        ("checked", [("halt", "")] * 2, "stopped"),
        ("sent back", [("failed_check", "B")], "completed"),
        ("woken", [("subtasks", "")], "completed"),
        ("kanban", [("failed_check", "")], "completed"),
        ("kanban", [("failed_merge", "Review")], "completed"),
        *(
            (name, [("failed_merge", "")] * failure_count, "completed")
            for name in ("merged", "merged with handler", "merged on completion", "merged by user")
            for failure_count in (0, 1)
        ),
        ("merged", [("failed_merge", "Merge")] * 2, "stopped"),
        ("external", [("halt", "A")], "completed"),
        ("varied", [("subtasks", "D")], "completed"),
    ],
)
def test_simulation_gives_the_same_steps_and_prompts_as_the_lifecycle(
    run_commit_hooks, workspace, name, outcomes, expected_end_kind
):
    ProfileFactory(name="Other")
    SavedPrompt.objects.create(workspace=workspace, name="rules", content="Be brief.")
    import_document(workspace, FILES[name])
    import_document(workspace, build_workflow_file(build_step("Idle"), name="Idle"))
    task = TaskFactory(workflow=workspace.workflows.first(), title=Scenario.title, description=Scenario.description)
    task.repositories.add(RepositoryFactory(workspace=workspace, checks={"tests": "true"}))

    lines, turn = run_simulation(FILES[name], *outcomes), None
    for line in lines:
        if line.kind == "prompt":
            if commit_run := task.runs.filter(kind="merge", status="ready").first():  # The task has just completed.
                claim_run()
                file_reports.finish_merge(task.id, commit_run.id, "branch", [])
            turn = claim_next_turn(task)
            expected_prompt = line.text.replace(DEFAULT_AGENT_NAME, turn.claim.profile.name)
            assert mask_uuids(expected_prompt) == mask_uuids(mask_files_section(turn.prompt))
        else:
            replay_trace_line(task, line.text, turn)

    visited_steps = [line.text.partition(":")[0] for line in lines if line.kind == "step"]
    assert (get_step_name(task), len(list_events(task, "moved"))) == (visited_steps[-1], len(visited_steps) - 1)
    assert (lines[-1].kind, reload_task(task).state == "COMPLETED") == (
        expected_end_kind,
        expected_end_kind == "completed",
    )
    prompt_runs = task.runs.filter(kind="prompt")
    if reload_task(task).limit_kind:  # The prompt for a failed merge waits until a user releases the task.
        prompt_runs = prompt_runs.exclude(cause="rework", started_at=None)
    assert prompt_runs.count() == sum(line.kind == "prompt" for line in lines)


@pytest.mark.parametrize(("check_names", "expected_notes"), [((), []), (("a", "b"), ["Checks pass: a, b."])])
def test_wildcard_expands_to_the_checks_of_the_scenario(check_names, expected_notes):
    step = build_step("A", required_checks=["*"], **build_agent_fields(build_move(checks="passed")))
    definition = parse_definition(build_workflow_file(step, DONE))
    lines = list(simulate_workflow(definition, Scenario(check_names=check_names)))
    assert [line.text for line in lines if line.text.startswith("Checks")] == expected_notes
    assert ("These checks then run" in lines[1].text, lines[-1].kind) == (bool(check_names), "completed")


def test_unattended_loop_stops_at_max_visits():
    lines = run_simulation(
        build_workflow_file(
            build_step("A", max_visits=2, **build_agent_fields()),
            build_step("B", **build_agent_fields(build_move("previous"))),
        )
    )
    assert lines[-1].text == 'Parked for a person: "A" has had 2 visits.'


def test_loop_with_an_approval_is_simulated_once():
    lines = run_simulation(
        build_workflow_file(
            build_step("A", **build_agent_fields()),
            build_step("B", **build_agent_fields(build_move("previous", approval=True))),
        )
    )
    assert "repeats itself" in lines[-1].text


def test_failed_child_selects_the_guarded_move():
    wait = build_step(
        "Wait", events={"on_children_completed": [build_move("previous", children="any_failed"), build_move()]}
    )
    lines = run_simulation(
        build_workflow_file(build_step("Split", **build_agent_fields()), wait, DONE), ("failed_child", "")
    )
    assert [line.text[:4] for line in lines if line.kind == "step"] == ["Spli", "Wait", "Spli", "Wait", "Done"]


def test_subtasks_do_not_wake_a_task_without_a_session():
    assert (
        "wake nobody"
        in run_simulation(build_workflow_file(build_step("Wait", events={"on_children_completed": NEXT}), DONE))[
            -1
        ].text
    )
