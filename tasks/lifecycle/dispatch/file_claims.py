"""The claims of the runs that work on a task's files without its agent."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from tasks.confinement import Confinement
from tasks.lifecycle.rules import dependencies, landing
from tasks.lifecycle.store.loaders import find_task
from tasks.lifecycle.store.pull_requests import list_due_check_names
from tasks.lifecycle.store.repositories import (
    CheckCommand,
    describe_undefined_check,
    get_repository_links,
    get_required_check_names,
    resolve_checks,
)
from tasks.lifecycle.store.run_queue import end_run, hold_run
from tasks.lifecycle.store.sandboxes import find_task_profile_id, get_profile_sandbox
from tasks.lifecycle.store.sessions import get_attached_session
from tasks.lifecycle.store.worktrees import assign_worktree, load_worktree_spec
from tasks.models import OPEN, Run, State, Task, TaskSession
from tasks.models.json_types import CheckpointCommits
from tasks.worktree_spec import WorktreeSpec, get_home_root
from workflows.models import Repository
from workflows.sandbox_settings import SandboxSettings


@dataclass(frozen=True, kw_only=True)
class Claim:
    run_id: UUID
    task_id: UUID
    worktree: WorktreeSpec

    @property
    def ordering_key(self) -> UUID:
        """The runs and the agent processes that have the same key never overlap."""
        return self.task_id


@dataclass(frozen=True, kw_only=True)
class MergeClaim(Claim):
    source: WorktreeSpec
    title: str
    is_child: bool
    requires_recorded_revision: bool  # If the source's files have changed since it completed, it is reopened instead.


@dataclass(frozen=True, kw_only=True)
class CheckClaim(Claim):
    commands: dict[str, CheckCommand]
    title: str  # The message of the commit, if there is uncommitted work.
    commits_work: bool
    has_files_to_itself: bool  # No other task's agent can create files while the checks run.


@dataclass(frozen=True, kw_only=True)
class LandClaim(Claim):
    revision: str
    repository_ids: set[UUID]
    strategy: str  # Empty: each repository's own.
    title: str
    commands: dict[str, CheckCommand]
    is_forced: bool


@dataclass(frozen=True, kw_only=True)
class UpdateClaim(Claim):
    pass


@dataclass(frozen=True, kw_only=True)
class PushClaim(Claim):
    revision: str  # Nothing is taken or pushed if the files have another. Empty accepts any.
    repository_ids: set[UUID]
    title: str  # The message of the commit, if there is uncommitted work.


@dataclass(frozen=True, kw_only=True)
class RestoreClaim(Claim):
    commits: dict[str, CheckpointCommits]
    has_undo_checkpoint: bool  # An earlier attempt has recorded the files as they were.


@dataclass(frozen=True, kw_only=True)
class SetupClaim(Claim):
    reruns_script: bool


def build_merge_claim(task: Task, run: Run) -> MergeClaim | None:
    source = find_task(run.source_id)
    worktree_id = source.worktree_id if source else run.payload["worktree_id"] and UUID(run.payload["worktree_id"])
    if not worktree_id or get_attached_session(task) or (source and source.state != State.COMPLETED):
        end_run(task, run, Run.Status.SUPERSEDED)  # A reopened source requests another merge when it completes.
        if source and source.state != State.COMPLETED:
            dependencies.block_on_reopened_predecessor(task, source)
        return None
    run.payload = {**run.payload, "cycle": source.completion_cycle if source else 0}
    owner = source or (task if worktree_id == task.worktree_id else None)
    can_reopen = owner and owner.state == State.COMPLETED and not (owner.archived_at or owner.shares_parent_worktree)
    return MergeClaim(
        run_id=run.id,
        task_id=task.id,
        worktree=assign_worktree(task),
        source=load_worktree_spec(worktree_id),
        title=run.payload["title"],
        is_child=source is not None and source.parent_id == task.id,
        requires_recorded_revision=bool(can_reopen),
    )


def build_check_claim(task: Task, run: Run) -> CheckClaim | None:
    names, session = list_due_check_names(task), get_attached_session(task)
    if error := describe_undefined_check(task, names):
        hold_run(task, run, f"{error} Fix that, then start it again.")
        return None
    worktree = _confine_attached_directory(task, session) if session else assign_worktree(task)
    return CheckClaim(
        run_id=run.id,
        task_id=task.id,
        worktree=worktree,
        commands=resolve_checks(task, names),
        title=task.title,
        commits_work=not task.shares_parent_worktree,  # Other agents may be in the middle of their own changes.
        has_files_to_itself=not Task.objects.filter(OPEN, worktree=worktree.id).exclude(id=task.id).exists(),
    )


def _confine_attached_directory(task: Task, session: TaskSession) -> WorktreeSpec:
    """An attached agent is the user's own process, but the checks of its work are the runner's."""
    directory = Path(session.metadata["working_directory"])
    repositories = Repository.objects.filter(id__in=[link.repository_id for link in get_repository_links(task)])
    settings = SandboxSettings.combine(
        get_profile_sandbox(find_task_profile_id(task)), *repositories.values_list("sandbox", flat=True)
    )
    confinement = Confinement(
        roots=(directory,), home_directory=get_home_root() / task.id.hex, repositories=(directory,), settings=settings
    )
    return WorktreeSpec(path=confinement.mark_path(directory))


def build_land_claim(task: Task, run: Run) -> LandClaim | None:
    if not run.payload["is_forced"] and run.attempt == 1 and (objection := landing.find_objection(task, run.revision)):
        end_run(task, run, Run.Status.FAILED, error=objection)  # It has arisen while the landing was queued.
        landing.handle_failure(task, objection)
        return None
    worktree = assign_worktree(task)
    return LandClaim(
        run_id=run.id,
        task_id=task.id,
        worktree=worktree,
        revision=run.revision,
        repository_ids=landing.get_landing_repository_ids(task),
        strategy=run.payload["strategy"],
        title=task.title,
        commands=resolve_checks(task, get_required_check_names(task)),
        is_forced=run.payload["is_forced"],
    )


def build_update_claim(task: Task, run: Run) -> UpdateClaim:
    return UpdateClaim(run_id=run.id, task_id=task.id, worktree=assign_worktree(task))


def build_push_claim(task: Task, run: Run) -> PushClaim:
    return PushClaim(
        run_id=run.id,
        task_id=task.id,
        worktree=assign_worktree(task),
        revision=run.revision,
        repository_ids=landing.get_landing_repository_ids(task),
        title=task.title,
    )


def build_restore_claim(task: Task, run: Run) -> RestoreClaim:
    return RestoreClaim(
        run_id=run.id,
        task_id=task.id,
        worktree=assign_worktree(task),
        commits=task.checkpoints.get(id=run.payload["checkpoint_id"]).commits,
        has_undo_checkpoint=run.payload.get("has_undo_checkpoint", False),
    )


def build_setup_claim(task: Task, run: Run) -> SetupClaim:
    reruns_script = run.payload["reruns_script"]
    return SetupClaim(run_id=run.id, task_id=task.id, worktree=assign_worktree(task), reruns_script=reruns_script)


CLAIM_BUILDERS: dict[str, Callable[[Task, Run], Claim | None]] = {
    Run.Kind.MERGE: build_merge_claim,
    Run.Kind.CHECK: build_check_claim,
    Run.Kind.LAND: build_land_claim,
    Run.Kind.UPDATE: build_update_claim,
    Run.Kind.RESTORE: build_restore_claim,
    Run.Kind.SETUP: build_setup_claim,
    Run.Kind.PUSH: build_push_claim,
}
