"""Builders, commands and queries shared by the lifecycle tests."""

from contextlib import contextmanager
from unittest import mock
from uuid import uuid4

from django.utils import timezone

from tasks import lifecycle
from tasks.actor import Actor
from tasks.job_queue.broker import Broker
from tasks.lifecycle.dispatch import file_claims, file_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.models import SIGNAL_KEY, Run, State, StepVisit, Task
from tasks.schemas.requests import AnswerItem, QuestionItem, Reply, TaskPatch
from tests.factories import (
    AUTO_START,
    DONE,
    NEXT,
    WORK,
    RepositoryFactory,
    TaskFactory,
    build_user_actor,
    create_workflow,
)
from tests.support.fake_runner import claim_next_turn, claim_run, list_events, reload_task

UNGATED = {"events": WORK["events"]}
CHECKED = {**WORK, "required_checks": ["tests"]}
APPROVAL = [{"type": "move_to_next", "config": {"requires_approval": True}}]


def build_action(kind, **config):
    return {"type": kind, "config": config}


def build_guarded_move(kind, **guard):
    return build_action(kind, **{"if": guard})


def build_work_step(on_turn_complete=NEXT, **fields):
    """A gated step that starts an agent. Keys of `fields` that begin with `on_` are triggers."""
    triggers = {name: fields.pop(name) for name in list(fields) if name.startswith("on_")}
    return {**WORK, "events": {**AUTO_START, "on_turn_complete": on_turn_complete, **triggers}, **fields}


def create_task_with_steps(*steps, **fields):
    return TaskFactory(workflow=create_workflow(*steps), **fields)


def create_repository_task(*steps, **fields):
    workflow = create_workflow(*steps)
    repository = RepositoryFactory(workspace=workflow.workspace, checks={"tests": "make test"})
    return TaskFactory(workflow=workflow, repositories=[{"repository_id": repository.id}], **fields)


def create_waiting_parent(actions=NEXT, create_parent=create_task_with_steps):
    """Create a task that has finished s0 and waits on s1, whose `on_children_completed` is `actions`."""
    parent = create_parent(WORK, {"events": {"on_children_completed": actions}}, WORK, DONE)
    claim_next_turn(parent).finish()
    return parent


def create_child_tasks(parent, count, *steps, **fields):
    """Without `steps`, the children start no agent and complete on s1."""
    workflow = create_workflow(*(steps or ({}, DONE)), workspace=parent.workspace)
    return [TaskFactory(parent=parent, workflow=workflow, **fields) for _ in range(count)]


def copy_task(task, count):
    """Bulk-insert `count - 1` copies of `task` and of its current visit. Return `task` and the copies."""
    task_values = Task.objects.values().get(id=task.id)
    copies = [Task(**{**task_values, "id": uuid4()}) for _ in range(count - 1)]
    visits = []
    if visit_values := StepVisit.objects.filter(id=task_values["visit_row_id"]).values().first():
        for copy in copies:
            copy.visit_row_id = uuid4()
            visits.append(StepVisit(**{**visit_values, "id": copy.visit_row_id, "task_id": copy.id}))
    Task.objects.bulk_create(copies)
    StepVisit.objects.bulk_create(visits)
    return [task, *copies]


def create_child_task(parent, *steps, **fields):
    return create_child_tasks(parent, 1, *steps, **fields)[0]


def create_task_in_workspace(task, *steps, **fields):
    return TaskFactory(workflow=create_workflow(*(steps or ({}, DONE)), workspace=task.workspace), **fields)


def get_step(task, step_name):
    return reload_task(task).workflow.steps.get(name=step_name)


def update_step(task, step_name, **fields):
    step = get_step(task, step_name)
    for field, value in fields.items():
        setattr(step, field, value)
    step.save()


def build_external_agent_actor():
    return Actor.for_user_agent(build_user_actor().user)


def move_task(task, step_name, actor=None, **options):
    return lifecycle.move_task(task.id, actor or build_user_actor(), step_id=get_step(task, step_name).id, **options)


def set_state(task, state, actor=None):
    lifecycle.set_state(task.id, actor or build_user_actor(), State(state))


def complete_tasks(*tasks):
    for task in tasks:
        set_state(task, "COMPLETED")


def patch_task(task, **fields):
    lifecycle.update_task(task.id, build_user_actor(), TaskPatch(**fields))


def send_message(task, text="Hello.", actor=None, **options):
    return lifecycle.send_message(task.id, actor or build_user_actor(), text, **options)


def start_task(task):
    lifecycle.start_task(task.id, build_user_actor())


def cancel_turn(turn):
    lifecycle.cancel_turn(turn.task_id, build_user_actor())
    turn.end(RunOutcome.HALTED)


def ask_question(turn, **options):
    item = QuestionItem(prompt="Which colour?", options=[{"label": "Red"}, {"label": "Blue"}])
    return lifecycle.ask_question(turn.task_id, turn.actor, [item], **options)


def answer_question(question, option="Blue"):
    reply = Reply(answers=[AnswerItem(question_id=question.questions[0]["id"], selected_options=[option])])
    lifecycle.answer_question(question.id, build_user_actor(), reply)


def skip_retry_delays():
    Run.objects.filter(ended_at=None).update(not_before=timezone.now())


def fail_turns(task, attempt_count=3):
    for _ in range(attempt_count):
        skip_retry_delays()
        claim_next_turn(task).end(RunOutcome.FAILED, error="Agent error.")


def claim_run_of_type(task, claim_type):
    claim = claim_run()
    assert isinstance(claim, claim_type), f"expected a {claim_type.__name__}, got {claim}"
    assert claim.task_id == task.id, f"expected a run of task {task.id}, got one of {claim.task_id}"
    return claim


def finish_checks(check, *, passed=True, output=""):
    results = [{"name": name, "passed": passed, "output": output} for name in check.commands]
    file_reports.finish_checks(check.task_id, check.run_id, results)


def run_checks(task, **result):
    finish_checks(claim_run_of_type(task, file_claims.CheckClaim), **result)


def get_spec_branch(worktree_spec):
    [checkout] = worktree_spec.checkouts
    return checkout.branch


def run_merge(task, conflicts=()):
    merge = claim_run_of_type(task, file_claims.MergeClaim)
    file_reports.finish_merge(task.id, merge.run_id, get_spec_branch(merge.source), list(conflicts))
    return merge


def get_task_state(task):
    return reload_task(task).state


def get_stored_signal(task):
    return reload_task(task).primary_session.metadata.get(SIGNAL_KEY)


def count_wake_events(task):
    return len(list_events(task, "children_completed"))


def get_child_summaries(task):
    return list_events(task, "children_completed")[-1].data["child_summaries"]


@contextmanager
def skip_job_execution():
    """Jobs are enqueued, but not executed on commit."""
    with mock.patch.object(Broker, "run_job"):
        yield
