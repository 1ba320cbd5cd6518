"""The claim of a reviewer agent's run: a new conversation, in a directory of its own."""

from dataclasses import dataclass, replace
from typing import override
from uuid import UUID

from django.conf import settings

from kandev.core.tokens import SESSION_TOKEN_PREFIX, generate_token, hash_text
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.lifecycle.rules import limits
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.run_queue import hold_run, update_run
from tasks.lifecycle.store.sandboxes import find_default_profile_id, find_task_profile_id
from tasks.lifecycle.store.sessions import (
    discard_conversation,
    find_session,
    get_attached_session,
    insert_session,
    update_session,
)
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import assign_worktree, get_sandbox_settings
from tasks.models import REVIEW_MODE, EventKind, Run, SessionState, Task, TaskSession
from tasks.worktree_spec import WorktreeSpec, get_review_directory
from workflows.models import AgentProfile


@dataclass(frozen=True, kw_only=True)
class ReviewClaim(TurnClaim):
    """`worktree` is the reviewer's copy, with the task's sandbox settings. Only the agent gets `confinement`."""

    source: WorktreeSpec

    @property
    @override
    def ordering_key(self) -> UUID:
        return self.session_id


def build_review_claim(task: Task, run: Run) -> ReviewClaim | None:
    if run.attempt == 1 and (limit := limits.find_reached_prompt_limit(task, run)):
        if task.is_open:
            limits.apply_brake(task, *limit)
        else:  # The review is advisory. A user could release the brake only by reopening the task.
            hold_run(task, run, f"A review was skipped. {limit[1]}")
        return None
    profile_id = run.payload["profile_id"] or find_default_profile_id(task) or find_task_profile_id(task)
    if not profile_id or not (profile := AgentProfile.objects.filter(id=profile_id).first()):
        hold_run(task, run, "A reviewer has no agent profile. Give the step a participant, then start it again.")
        return None
    if problem := profile.find_decryption_error():
        hold_run(task, run, f'The profile "{profile.name}" cannot be used. {problem} Then start the task again.')
        return None
    task.unattended_prompt_count += run.attempt == 1
    source, attached_session = assign_worktree(task), get_attached_session(task)
    sandbox_settings = get_sandbox_settings(task, profile.sandbox)
    directory = ""  # Work that no commit identifies is read in place.
    if attached_session or not source.checkouts:
        directory = attached_session.metadata["working_directory"] if attached_session else str(source.path)
        source = replace(source, checkouts=())
        sandbox_settings = sandbox_settings.with_readable_path(directory)
    token = generate_token(SESSION_TOKEN_PREFIX)
    session = _start_session(task, run, profile, hash_text(token), directory)
    update_run(run, revision=source.revision, author=profile.name)
    run.session_id, run.payload = session.id, {**run.payload, "session_id": str(session.id)}
    text = f'{profile.name} begins a review on "{get_step(task).name}".'
    record_event(task, EventKind.REVIEW_STARTED, text, run_id=str(run.id))
    copy = source.relocate(get_review_directory(session.id))
    return ReviewClaim(
        may_have_attachments=task.may_have_attachments,
        run_id=run.id,
        task_id=task.id,
        worktree=copy,
        source=source,
        confinement=replace(copy.confinement, settings=sandbox_settings),
        session_id=session.id,
        profile=profile,
        mcp_mode=REVIEW_MODE,
        mode="",
        plan_mode=False,
        acp_session_id="",
        token_hash=hash_text(token),
        token=token,
    )


def _start_session(task: Task, run: Run, profile: AgentProfile, token_hash: str, directory: str) -> TaskSession:
    """Every attempt of a run uses one session, so that findings which it publishes again are recognized."""
    session = find_session(UUID(run.payload["session_id"])) if "session_id" in run.payload else None
    if not session:
        session = insert_session(task, mode=REVIEW_MODE)
    elif session.acp_session_id:
        discard_conversation(task, session, "The review starts again, in a new conversation.")
    update_session(
        session,
        agent_profile_id=profile.id,
        state=SessionState.STARTING,
        token_hash=token_hash,
        host=settings.KANDEV_HOST,
        last_visit=run.visit,
        metadata={**session.metadata, "reviewed_directory": directory},
    )
    return session
