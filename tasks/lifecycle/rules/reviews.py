"""Reviewer agents: queueing one run for each, and keeping those runs on the task's current revision.

These runs are not in the task's own queue, so they run side by side. `rules.quorum` acts on their decisions.
"""

from collections.abc import Iterable
from uuid import UUID

from kandev.core.pubsub import Topic
from tasks.lifecycle.store.decisions import begin_review, get_current_decisions, void_decisions
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.repositories import get_repository_links
from tasks.lifecycle.store.run_queue import end_run, enqueue_run, get_review_runs, has_active_runs, update_run
from tasks.lifecycle.store.sessions import find_session, get_attached_session, revoke_session_token
from tasks.lifecycle.store.worktrees import enqueue_capture, get_revision, load_worktree
from tasks.models import REVIEW_MODE, Priority, Run, SessionState, State, Task
from tasks.models.json_types import ReviewRequest
from tasks.unit_of_work import publish_on_commit
from workflows.engine import actions
from workflows.engine.quorum import Seat
from workflows.prompts import build_prompt_request

_STARTED_STATUSES = (Run.Status.RUNNING, Run.Status.HELD)


def request_reviews(task: Task, seats: Iterable[Seat], text: str = "") -> None:
    """Queue a run for each agent among `seats`, unless it has one. A person finds the task in the inbox instead."""
    voting_seats = get_step(task).voting_seats
    for seat in seats:
        if seat.is_agent:
            profile_id = str(seat.agent_profile_id or "")
            _enqueue_review(task, ReviewRequest(seat=seat.key, profile_id=profile_id, votes=seat in voting_seats), text)


def apply_review_action(task: Task, action: actions.Action) -> None:
    match action:
        case actions.ClearDecisions():
            void_decisions(task, "the workflow has cleared them")
        case actions.RunCodeReview(agent_profile_id=profile_id):
            _request_advisory_review(task, profile_id, "")
        case actions.QueueRunForEachParticipant() | actions.QueueRun(target_role=str()):
            request_reviews(task, get_step(task).get_asked_seats(action), _render_reason(action))
        case actions.QueueRun(target_profile_id=UUID() as profile_id):
            if profile_seats := get_step(task).get_asked_seats(action):
                request_reviews(task, profile_seats, _render_reason(action))
            else:
                _request_advisory_review(task, profile_id, _render_reason(action))


def _render_reason(action: actions.RunRequest) -> str:
    return build_prompt_request(action).text if action.reason or action.payload else ""


def _request_advisory_review(task: Task, profile_id: UUID | None, text: str) -> None:
    request = ReviewRequest(seat=f"advisory:{profile_id or 'default'}", profile_id=str(profile_id or ""), votes=False)
    _enqueue_review(task, request, text)


def _enqueue_review(task: Task, request: ReviewRequest, text: str) -> None:
    if any(run.payload["seat"] == request["seat"] and _is_current(task, run) for run in get_review_runs(task)):
        return
    if _is_review_up_to_date(task, request):
        return
    if get_repository_links(task) and not get_revision(task) and not get_attached_session(task):
        enqueue_capture(task)  # No turn has created its files yet.
    begin_review(task)
    enqueue_run(task, kind=Run.Kind.REVIEW, payload=dict(request), text=text)


def _is_review_up_to_date(task: Task, request: ReviewRequest) -> bool:
    """Otherwise `on_heartbeat` would repeat a review, and `on_comment` would repeat it for its own findings."""
    runs = task.runs.filter(visit=task.visit, status=Run.Status.DONE)
    if not (review := runs.filter(kind=Run.Kind.REVIEW, payload__seat=request["seat"]).last()):
        return False
    if request["votes"]:
        is_same_work = any(decision.seat == request["seat"] for decision in get_current_decisions(task))
    else:
        later_turns = runs.filter(kind=Run.Kind.PROMPT, ended_at__gt=review.started_at)
        is_same_work = review.revision == get_revision(task) and not later_turns.exists()
    later_comments = task.comments.filter(published_at__gt=review.started_at)
    return is_same_work and not later_comments.exclude(author_session__mode=REVIEW_MODE).exists()


def _is_current(task: Task, run: Run) -> bool:
    return run.visit == task.visit and not run.stop


def restart_reviews(task: Task, cause: str) -> None:
    """The work has changed: void the decisions, and have each voting agent that was asked in this visit look again."""
    if task.current_visit.reviewed_revision is None or not task.is_open:
        return
    void_decisions(task, cause)
    task.current_visit.reviewed_revision = get_revision(task)
    started_runs = (run for run in get_review_runs(task) if run.status in _STARTED_STATUSES)
    cancel_reviews(task, (run for run in started_runs if not run.is_advisory))
    texts = dict(task.runs.filter(kind=Run.Kind.REVIEW, visit=task.visit).values_list("payload__seat", "text"))
    for seat in get_step(task).voting_seats:
        if seat.key in texts:
            request_reviews(task, [seat], texts[seat.key])


def cancel_reviews(task: Task, runs: Iterable[Run]) -> None:
    for run in list(runs):
        if run.status != Run.Status.RUNNING:
            end_run(task, run, Run.Status.CANCELLED)
        elif not run.stop:
            update_run(run, stop=Run.Stop.STOP)
            if session := find_session(run.session_id):  # At once, so that it can no longer decide.
                revoke_session_token(session, SessionState.CANCELLED)
            publish_on_commit(Topic.CONTROL)


def discard_stale_reviews(task: Task) -> None:
    if (revision := task.current_visit.reviewed_revision) is not None and revision != get_revision(task):
        restart_reviews(task, "its files have changed")


def _is_needed(task: Task, run: Run) -> bool:
    if not run.is_advisory:
        seat_keys = (seat.key for seat in get_step(task).voting_seats)
        return task.is_open and run.visit == task.visit and run.payload["seat"] in seat_keys
    if run.status == Run.Status.HELD:  # Nothing waits for advice, and the timeline has the error.
        return False
    return not task.archived_at and task.state not in (State.FAILED, State.CANCELLED)


def can_start_review(task: Task, run: Run) -> bool:
    """A vote waits for the task's own runs, which may change the revision. An advisory review needs only files."""
    if not run.is_unstarted or run.status == Run.Status.HELD or task.limit_kind or task.awaits_predecessors:
        return False
    return not has_active_runs(task) or (run.is_advisory and bool(get_revision(task)))


def update_review_runs(task: Task) -> None:
    """End the runs that nothing waits for any more, and mark those that may start as ready."""
    cancel_reviews(task, (run for run in get_review_runs(task) if not _is_needed(task, run)))
    for run in get_review_runs(task):
        if not can_start_review(task, run):
            if run.status == Run.Status.READY:
                update_run(run, status=Run.Status.QUEUED)
        elif run.status == Run.Status.QUEUED:
            update_run(run, status=Run.Status.READY, rank=Priority.values.index(task.priority), host=_get_host(task))
            publish_on_commit(Topic.WORK)


def _get_host(task: Task) -> str:
    """The host that has the task's files, if any."""
    if session := get_attached_session(task):
        return session.host
    return task.host or (load_worktree(task.worktree_id).host if task.worktree_id else "")
