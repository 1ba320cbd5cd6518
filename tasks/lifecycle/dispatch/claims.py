"""Claiming the next run. A claim holds everything that the runner's handler needs to execute it."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac

from kandev.core import pubsub
from kandev.core.tokens import SESSION_TOKEN_PREFIX, generate_token, hash_text
from tasks.confinement import Confinement
from tasks.lifecycle.dispatch.error_isolation import isolate_errors
from tasks.lifecycle.dispatch.file_claims import CLAIM_BUILDERS, Claim
from tasks.lifecycle.dispatch.pull_request_claims import build_pull_request_claim
from tasks.lifecycle.dispatch.review_claims import build_review_claim
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.lifecycle.rules import prompt_builder, reviews, scheduler, session_selection, session_settings, turn_start
from tasks.lifecycle.store.hosts import ReadyRun, select_ready_runs
from tasks.lifecycle.store.loaders import find_task, get_step
from tasks.lifecycle.store.run_queue import get_review_runs, hold_run, update_run
from tasks.lifecycle.store.sessions import (
    discard_conversation,
    update_session,
    update_session_metadata,
)
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.workspaces import get_agent_profile
from tasks.lifecycle.store.worktrees import assign_worktree, get_sandbox_settings
from tasks.models import EventKind, Run, SessionState, Task, TaskSession
from tasks.unit_of_work import begin_unit_of_work, mark_dirty
from workflows.models import AgentProfile, Workspace
from workflows.prompts import PromptTooLongError

MAX_CLAIM_ATTEMPTS = 100  # Each of thousands of ready runs may be held instead of started.
NO_PROFILE_MESSAGE = (
    "No agent is chosen. Give the workspace a default agent profile, or this task one, then start it again."
)


def claim_next_run(live_token_hashes: Container[str]) -> Claim | None:
    """Claim the most urgent, then oldest, run for this host. `live_token_hashes` identify its running agents."""
    for _ in range(MAX_CLAIM_ATTEMPTS):
        if not (ready_runs := select_ready_runs(settings.KANDEV_HOST, timezone.now())):
            return None
        candidate = _select_unlocked_run(ready_runs)
        with isolate_errors(candidate.task_id), begin_unit_of_work(candidate.workspace_id):
            if (task := find_task(candidate.task_id)) and not task.has_changing_tree:
                mark_dirty(task)
                run = _find_startable_run(task, candidate.id)
                is_available = run and run.host in ("", settings.KANDEV_HOST)
                if run and is_available and (claim := _build_claim(task, run, live_token_hashes)):
                    _mark_running(run)
                    return claim
    pubsub.notify_subscribers([pubsub.Topic.WORK])  # The runner applies its control state, and calls again.
    return None


def _find_startable_run(task: Task, run_id: UUID) -> Run | None:
    review_runs = (run for run in get_review_runs(task) if reviews.can_start_review(task, run))
    return next((run for run in (scheduler.get_next_run(task), *review_runs) if run and run.id == run_id), None)


def _select_unlocked_run(ready_runs: list[ReadyRun]) -> ReadyRun:
    """Skip the workspaces that another transaction has locked, unless all are locked."""
    first_run_by_workspace = {run.workspace_id: run for run in reversed(ready_runs)}
    if len(first_run_by_workspace) > 1 and connection.features.has_select_for_update_skip_locked:
        unlocked_workspaces = Workspace.objects.select_for_update(skip_locked=True, no_key=True)
        with transaction.atomic():
            for run in sorted(first_run_by_workspace.values(), key=ready_runs.index):
                if unlocked_workspaces.filter(id=run.workspace_id).exists():
                    return run
    return ready_runs[0]


def _mark_running(run: Run) -> None:
    unsaved_fields = {name: getattr(run, name) for name in ("visit", "step_id", "session_id", "payload", "result")}
    update_run(run, status=Run.Status.RUNNING, host=settings.KANDEV_HOST, started_at=timezone.now(), **unsaved_fields)


def _build_turn_claim(task: Task, run: Run, live_token_hashes: Container[str]) -> TurnClaim | None:
    if not turn_start.prepare_turn(task, run):
        return None
    session = session_selection.select_session(task)
    if not session or not session.agent_profile_id:
        hold_run(task, run, NO_PROFILE_MESSAGE)
        return None
    profile = get_agent_profile(session.agent_profile_id)
    if problem := profile.find_decryption_error():
        hold_run(task, run, f'The profile "{profile.name}" cannot be used. {problem} Then start the task again.')
        return None
    if task.reset_context and session.acp_session_id:
        discard_conversation(task, session, "The agent's context was reset.", token_hash=None)
    task.reset_context = False
    turn_start.start_turn(task, run, session)
    text = f'{profile.name} begins a turn on "{get_step(task).name}".'
    record_event(task, EventKind.TURN_STARTED, text, run_id=str(run.id))
    token, prompt = "", None
    worktree = assign_worktree(task)
    confinement = replace(worktree.confinement, settings=get_sandbox_settings(task, profile.sandbox))
    launch_hash = _hash_launch_settings(profile, confinement)
    if (
        session.token_hash
        and session.token_hash in live_token_hashes
        and session.metadata.get("launch_hash") == launch_hash
    ):
        update_session(session, state=SessionState.RUNNING, **turn_start.get_position_fields(task, session))
        with suppress(PromptTooLongError):  # `begin_turn` raises it again, and the runner then holds the run.
            prompt = prompt_builder.build_prompt(task, run, session, is_first_turn=not session.acp_session_id)
    if prompt is None:
        token = _issue_session_token(task, session, launch_hash)
    if mode := task.current_visit.session_mode:  # The session keeps the mode that `set_session_mode` gave it.
        update_session_metadata(session, mode=mode)
        task.current_visit.session_mode = ""
    profile, default_settings = session_settings.configure_session(task, session, profile)
    return TurnClaim(
        run_id=run.id,
        task_id=task.id,
        worktree=worktree,
        confinement=confinement,
        session_id=session.id,
        profile=profile,
        default_settings=default_settings,
        mcp_mode=session.mode,
        mode=session.metadata.get("mode", ""),
        plan_mode=task.plan_mode,
        acp_session_id=session.acp_session_id,
        token_hash=session.token_hash or "",
        may_have_attachments=task.may_have_attachments,
        token=token,
        prompt=prompt or "",
    )


def _hash_launch_settings(profile: AgentProfile, confinement: Confinement) -> str:
    """A process keeps these for life, so a change needs a new one. The hash is keyed, because they include secrets."""
    values = (profile.agent_id, profile.command, sorted(profile.env_vars.items()), confinement)
    return salted_hmac("launch", repr(values), algorithm="sha256").hexdigest()[:16]


def _issue_session_token(task: Task, session: TaskSession, launch_hash: str) -> str:
    token = generate_token(SESSION_TOKEN_PREFIX)
    update_session(
        session,
        state=SessionState.STARTING,
        token_hash=hash_text(token),
        host=settings.KANDEV_HOST,
        has_listed_tools=False,
        metadata={**session.metadata, "launch_hash": launch_hash},
        autopilot=session_selection.should_ask_parent(task),
        **turn_start.get_position_fields(task, session),
    )
    return token


def _build_claim(task: Task, run: Run, live_token_hashes: Container[str]) -> Claim | None:
    """Return None if the run cannot start. The builder must then have held or ended the run, or blocked the task."""
    if run.kind == Run.Kind.PROMPT:
        return _build_turn_claim(task, run, live_token_hashes)
    if run.kind == Run.Kind.REVIEW:
        return build_review_claim(task, run)
    if run.kind == Run.Kind.PULL_REQUEST:
        return build_pull_request_claim(task, run)
    return CLAIM_BUILDERS[run.kind](task, run)
