"""A user's review: a decision on one revision, and the comments that are published with it."""

from collections.abc import Sequence
from uuid import UUID

from kandev.core.errors import Conflict, ValidationFailed
from kandev.core.text import format_count
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import (
    STALE_REVISION_MESSAGE,
    lock_task_for_actor,
    require_unarchived,
    require_user,
)
from tasks.lifecycle.commands.comments import add_comment
from tasks.lifecycle.commands.control import approve_move, require_plan_version
from tasks.lifecycle.commands.decisions import record_user_decision
from tasks.lifecycle.commands.messages import enqueue_message_run
from tasks.lifecycle.rules import comments, transitions
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.merge_queue import cancel_landing
from tasks.lifecycle.store.run_queue import get_running_turn
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_revision
from tasks.models import PUBLISHED, Comment, EventKind, Review, Task
from tasks.models.json_types import MoveHold
from workflows.engine.actions import Trigger
from workflows.engine.quorum import Verdict
from workflows.prompts import quote_text, render_prompt_template


def submit_review(
    task: Task | UUID,
    actor: Actor,
    decision: Review.Decision,
    *,
    body: str = "",
    new_comments: Sequence[Comment] = (),
    expected_revision: str = "",
    expected_plan_version: str = "",
    current_revision: str = "",
) -> Review:
    """Publish the user's drafts and the unsaved `new_comments`, and apply `decision`.

    `current_revision` is that of the files now, if the caller could read them. Otherwise the recorded one counts.
    """
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=decision != Review.Decision.COMMENTED) as task:
        require_unarchived(task)
        revision = current_revision or get_revision(task)
        if expected_revision not in ("", revision):
            raise Conflict(STALE_REVISION_MESSAGE, "expected_revision")
        require_plan_version(task, expected_plan_version)
        for comment in new_comments:
            add_comment(task, actor, comment, is_draft=True)
        drafts = list(task.comments.filter(~PUBLISHED, author_user=actor.user))
        review = Review(
            task_id=task.id, user=actor.user, author_name=actor.name, decision=decision, body=body, revision=revision
        )
        if not (body or drafts):
            _validate_empty_review(task, review)
        review.save(force_insert=True)
        text = f"Review: {decision.label.lower()}, with {format_count(len(drafts), 'comment')}. {body}".strip()
        record_event(task, EventKind.REVIEW_SUBMITTED, text, review_id=str(review.id), decision=decision.value)
        if body or review.is_rejection:
            task.notes.append(render_prompt_template("review_summary", review=review, body=quote_text(body)))
        _apply_decision(task, actor, review)  # First: a comment may fire a trigger, and so replace the pending move.
        for draft in drafts:
            draft.review = review
            comments.publish_comment(task, draft)
    return review


def _validate_empty_review(task: Task, review: Review) -> None:
    """A rejection needs no text of its own if it refers to unresolved comments, such as an agent's findings."""
    open_threads = task.comments.filter(PUBLISHED, parent=None, resolved_at=None)
    if review.decision != Review.Decision.APPROVED and not (review.is_rejection and open_threads.exists()):
        raise ValidationFailed("body: a review that does not approve needs a body or a comment.", "body")


def _apply_decision(task: Task, actor: Actor, review: Review) -> None:
    """The effect of a review on the workflow."""
    if review.decision == Review.Decision.COMMENTED:
        return
    is_vote = record_user_decision(task, actor, Verdict(review.decision), review.body)
    if review.is_rejection and not is_vote:  # A participant's rejection moves the task only through the quorum.
        _send_back(task, actor, review)
    elif not review.is_rejection and task.is_open and _awaits_approval(task):
        approve_move(task, actor, expected_revision=review.revision)


def _awaits_approval(task: Task) -> bool:
    """A quorum's move that a brake holds may be a rejection, which an approving review must not apply."""
    if not (move := task.current_visit.pending_move):
        return False
    return move["hold"] == MoveHold.APPROVAL or (move["hold"] == MoveHold.BRAKE and not move.get("follows_quorum"))


def _send_back(task: Task, actor: Actor, review: Review) -> None:
    """The prompt is a message, so a turn that is running cannot complete the step before the agent has read it."""
    cancel_landing(task)
    # Before the move, which would discard the approval request that this resolves.
    enqueue_message_run(task, actor, render_prompt_template("changes_requested", review=review))
    step, turn = get_step(task), get_running_turn(task)
    is_agent_on_step = step.starts_agent or (turn is not None and turn.visit == task.visit)
    if task.is_terminal or not (is_agent_on_step or any(step.get_moves(Trigger.TURN_START))):
        transitions.reopen_task(task, "a review requested changes")
