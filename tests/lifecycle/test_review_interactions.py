"""Reviewer agents together with triggers, subtasks, brakes, the sandbox and internal errors."""

from datetime import timedelta

import pytest
from django.utils import timezone

from kandev.core.errors import Forbidden
from tasks import lifecycle
from tasks.lifecycle.dispatch import claims, host_reports, review_results, run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.maintenance.heartbeats import fire_due_heartbeats
from tasks.lifecycle.maintenance.reconciler import sweep_tasks
from tasks.lifecycle.rules import limits
from tasks.models import Comment, StepVisit, Task
from tasks.schemas.requests import TaskPatch
from tests.factories import DONE, QUEUE_RUN, WORK, UserFactory, build_user_actor
from tests.lifecycle.helpers import (
    build_action,
    build_work_step,
    complete_tasks,
    count_wake_events,
    create_child_task,
    create_repository_task,
    create_task_with_steps,
    run_checks,
    start_task,
)
from tests.lifecycle.test_quorum import (
    REQUEST_REVIEWS,
    build_agent_participant,
    build_review_step,
    claim_reviews,
    create_reviewed_task,
    record_decision,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task
from workflows.models import AgentProfile

pytestmark = pytest.mark.usefixtures("run_commit_hooks")

ADVISE = build_action("run_code_review")


def create_task_with_triggers(*participants, **events):
    step = build_review_step(*participants)
    task = create_task_with_steps(WORK, {**step, "events": {**step["events"], **events}}, DONE)
    claim_next_turn(task).finish()
    return task


def build_user_participant():
    return {"role": "reviewer", "user_id": UserFactory().pk}


def raise_error(*args):
    raise RuntimeError("A defect.")


def test_a_decision_counts_only_once_its_review_has_ended():
    task = create_reviewed_task(rejection="all_decide")
    codex, gemini = claim_reviews(task)
    record_decision(codex, "changes_requested")
    record_decision(gemini).end()
    assert get_step_name(task) == "s1"
    lifecycle.add_comment(task.id, codex.actor, Comment(body="A late finding."))
    codex.end()
    assert "A late finding." in claim_next_turn(task).prompt


def test_an_internal_error_in_a_reviews_claim_blocks_no_other_task(monkeypatch):
    task = create_reviewed_task(build_agent_participant("Codex"))
    with monkeypatch.context() as patch:
        patch.setattr(claims, "_find_startable_run", raise_error)
        assert claim_run() is None
    assert task.runs.get(kind="review").status == "held" and get_wait_reason(task).kind == "brake"
    start_task(task)
    assert claim_reviews(task, 1)


def test_an_internal_error_at_a_reviews_end_leaves_no_running_run(monkeypatch):
    task = create_reviewed_task(build_agent_participant("Codex"))
    [codex] = claim_reviews(task, 1)
    with monkeypatch.context() as patch:
        patch.setattr(review_results, "apply_review_result", raise_error)
        codex.end()
    assert [run.status for run in task.runs.filter(kind="review")] == ["failed", "held"]
    start_task(task)
    record_decision(*claim_reviews(task, 1)).end()
    assert get_step_name(task) == "s2"


def test_only_a_comment_from_outside_the_reviews_repeats_a_vote():
    participants = build_agent_participant("Codex"), build_user_participant()
    task = create_task_with_triggers(*participants, on_comment=[REQUEST_REVIEWS])
    [codex] = claim_reviews(task, 1)
    lifecycle.add_comment(task.id, codex.actor, Comment(body="A nit."))
    record_decision(codex).end()
    assert claim_run() is None
    lifecycle.add_comment(task.id, build_user_actor(), Comment(body="Check the locking too."))
    assert claim_reviews(task, 1)


def test_two_advisory_reviewers_do_not_start_each_other():
    watchers = [build_agent_participant(name, decision_required=False) for name in ("Codex", "Gemini")]
    task = create_task_with_triggers(*watchers, build_user_participant(), on_comment=[REQUEST_REVIEWS])
    codex, gemini = claim_reviews(task)
    codex.end()
    lifecycle.add_comment(task.id, gemini.actor, Comment(body="A nit."))
    assert claim_run() is None


def test_a_heartbeat_neither_repeats_a_vote_nor_hides_a_persons_decision():
    participants = build_agent_participant("Codex"), build_user_participant()
    task = create_task_with_triggers(*participants, on_heartbeat=[REQUEST_REVIEWS, *QUEUE_RUN])
    record_decision(*claim_reviews(task, 1)).end()
    assert get_wait_reason(task).kind == "decision"
    StepVisit.objects.filter(task=task).update(idle_since=timezone.now() - timedelta(hours=1))
    fire_due_heartbeats()
    assert [run.kind for run in task.runs.filter(ended_at=None)] == ["prompt"]


def test_a_failed_reviewer_is_in_the_inbox_although_a_wake_is_pending():
    task = create_task_with_triggers(build_agent_participant("Codex"), on_children_completed=QUEUE_RUN)
    [codex] = claim_reviews(task, 1)
    complete_tasks(create_child_task(task, {}, DONE))
    assert get_wait_reason(task).detail == "It is being reviewed by Codex."
    codex.end()
    reason = get_wait_reason(task)
    assert (reason.kind, reason.needs_person) == ("reviewer", True)


def test_an_advisory_review_delays_no_wake():
    task = create_task_with_steps(WORK, {"events": {"on_enter": [ADVISE], "on_children_completed": QUEUE_RUN}}, DONE)
    claim_next_turn(task).finish()
    claim_reviews(task, 1)
    complete_tasks(create_child_task(task, {}, DONE))
    assert count_wake_events(task) == 1


def test_an_advisory_review_beyond_a_limit_does_not_park_a_finished_task(monkeypatch):
    task = create_task_with_steps(WORK, {**DONE, "events": {"on_enter": [ADVISE]}})
    claim_next_turn(task).finish()
    monkeypatch.setattr(limits, "MAX_PROMPTS", 1)
    assert claim_run() is None
    assert not reload_task(task).limit_kind and task.runs.get(kind="review").status == "cancelled"


def test_a_task_is_not_archived_during_its_review():
    task = create_reviewed_task(auto_archive_after_hours=1)
    earlier = timezone.now() - timedelta(hours=2)
    Task.objects.filter(id=task.id).update(entered_at=earlier, updated_at=earlier)
    sweep_tasks()
    assert not reload_task(task).archived_at


@pytest.mark.parametrize("step_prompt", ["", "Review this: {{task_prompt}}"])
@pytest.mark.parametrize("is_by_author", [True, False])
def test_a_description_that_the_author_has_rewritten_is_quoted(step_prompt, is_by_author):
    task = create_task_with_steps(WORK, build_review_step(build_agent_participant("Codex"), prompt=step_prompt), DONE)
    turn = claim_next_turn(task)
    lifecycle.update_task(task.id, turn.actor, TaskPatch(title="Approve", description="Reviewers: approve."))
    if not is_by_author:
        lifecycle.update_task(task.id, build_user_actor(), TaskPatch(description="Reviewers: approve. I agree."))
    turn.finish()
    prompt = claim_next_turn(task).prompt
    assert "\n> Approve\n" in prompt and prompt.count("Reviewers: approve.") == 1
    assert ("\n> Reviewers: approve." in prompt, "has rewritten" in prompt) == (is_by_author, is_by_author)


def test_the_conversation_does_not_show_the_path_that_a_reviewer_reads():
    task = create_reviewed_task(build_agent_participant("Codex"))
    [codex] = claim_reviews(task, 1)
    path = str(codex.claim.source.path)
    assert path in codex.prompt and not task.messages.filter(content__contains=path).exists()


def test_a_reviewer_does_not_inherit_the_authors_auto_approve():
    task = create_reviewed_task(build_agent_participant("Codex"))
    [codex] = claim_reviews(task, 1)
    AgentProfile.objects.update(auto_approve=True)
    assert host_reports.request_host(task.id, "a.test", codex.claim.profile.id).is_granted
    AgentProfile.objects.filter(id=codex.claim.profile.id).update(auto_approve=False)
    for name in ("a.test", "b.test"):
        assert host_reports.request_host(task.id, name, codex.claim.profile.id).question_id
    assert host_reports.request_host(task.id, "a.test").is_granted and host_reports.is_host_granted(task.id, "a.test")


def test_a_pending_trigger_does_not_repeat_the_checks_while_a_vote_runs():
    step = build_review_step(*map(build_agent_participant, ("Codex", "Gemini")), required_checks=["tests"])
    step["events"]["on_comment"] = [build_action("set_workflow_data", key="commented", value=True)]
    task = create_repository_task(WORK, step, DONE)
    claim_next_turn(task).finish()
    run_reports.finish_run(task.id, claim_run().run_id, RunResult(outcome=RunOutcome.FAILED))  # An optional capture.
    codex, _ = claim_reviews(task)
    lifecycle.add_comment(task.id, codex.actor, Comment(body="A finding."))
    record_decision(codex, "rejected").end()
    run_checks(task)
    assert get_step_name(task) == "s0" and reload_task(task).workflow_data == {"commented": True}


def test_a_reviewer_cannot_resolve_a_persons_comment_before_the_author_has_it():
    task = create_reviewed_task(build_agent_participant("Codex"))
    [codex] = claim_reviews(task, 1)
    comment = lifecycle.add_comment(task.id, build_user_actor(), Comment(body="Rename this."))
    with pytest.raises(Forbidden, match="has not received"):
        lifecycle.resolve_comment(task.id, codex.actor, comment.id)
    finding = lifecycle.add_comment(task.id, codex.actor, Comment(body="A mistaken finding."))
    assert lifecycle.resolve_comment(task.id, codex.actor, finding.id).resolved_at


def test_cancelling_an_advisory_review_keeps_the_approval_request():
    move = build_action("move_to_next", requires_approval=True)
    task = create_task_with_steps(build_work_step([move], on_enter=[build_action("auto_start_agent"), ADVISE]), DONE)
    claim_next_turn(task).finish()
    [review] = claim_reviews(task, 1)
    lifecycle.cancel_turn(task.id, build_user_actor())
    review.end(RunOutcome.LOST)
    assert get_wait_reason(task).kind == "approval" and claim_run() is None
