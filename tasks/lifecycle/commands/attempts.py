"""Running one task with several agents, and keeping one of the attempts.

Until it is kept, an attempt neither lands nor completes (`Task.is_withheld`), so no parent or dependent gets its work.
"""

import uuid
from collections.abc import Sequence
from uuid import UUID

from kandev.core.errors import Conflict, ValidationFailed
from kandev.core.text import format_count
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor, require_unarchived, require_user
from tasks.lifecycle.commands.control import start_task
from tasks.lifecycle.commands.create import create_task
from tasks.lifecycle.commands.update import archive_task
from tasks.lifecycle.rules import dependencies
from tasks.lifecycle.store.attachments import copy_description_attachments
from tasks.lifecycle.store.attempts import collect_bases, get_group_tasks
from tasks.lifecycle.store.dependencies import get_predecessor_ids
from tasks.lifecycle.store.loaders import get_definition, get_tasks
from tasks.lifecycle.store.merge_queue import get_landing_run
from tasks.lifecycle.store.pull_requests import PullRequestOperation, get_open_pull_requests, get_pull_request_runs
from tasks.lifecycle.store.repositories import get_repository_links
from tasks.lifecycle.store.sessions import get_attached_session
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, load_worktree_spec
from tasks.models import Attempt, AttemptStatus, Dependency, EventKind, MergeStatus, Plan, Run, State, Task
from tasks.schemas.requests import NewTask, RepositoryChoice
from tasks.unit_of_work import get_pending_work
from workflows.models import AgentProfile

MAX_GROUP_SIZE = 6
_COPIED_FIELDS = (
    *("workspace_id", "workflow_id", "parent_id", "title", "description"),
    *("priority", "is_ephemeral", "autopilot", "metadata"),
)


def duplicate_task(task: Task | UUID, actor: Actor, profile_ids: Sequence[UUID]) -> Task:
    """Start an attempt for each profile. If `task` has not been started, it is the first; else a further one."""
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        _require_duplicable(task)
        is_started = task.run_count > 0
        _validate_profiles(task, profile_ids, is_started=is_started)
        attempt, step_id = _ensure_attempt(task), _select_first_step(task)
        for profile_id in profile_ids if is_started else profile_ids[1:]:
            copy = _create_copy(task, actor, profile_id, step_id)
            Attempt.objects.create(task=copy, group_id=attempt.group_id, bases=attempt.bases)
            if not is_started and (plan := Plan.objects.filter(task=task).first()):
                Plan.objects.create(task=copy, title=plan.title, content=plan.content)
        if not is_started:
            task.agent_profile_id = profile_ids[0]
            start_task(task, actor)
        if len(group := get_group_tasks(task)) > MAX_GROUP_SIZE:
            raise Conflict(f"A task has {MAX_GROUP_SIZE} attempts at most. Keep one, or delete one.")
        for member in group:
            record_event(member, EventKind.ATTEMPT_CHANGED, f"It is one of {len(group)} attempts.")
    return task


def _has_landed(task: Task) -> bool:
    worktree = get_git_worktree(task)
    checkouts = get_checkouts(worktree) if worktree else []
    return any(row.state.get("landed_commit") or row.merge_status == MergeStatus.MERGED for row in checkouts)


def _require_duplicable(task: Task) -> None:
    require_unarchived(task)
    if task.attempt_status == AttemptStatus.DISCARDED:
        raise Conflict("Another attempt was kept. Duplicate that one.")
    if task.shares_parent_worktree or get_attached_session(task):
        raise Conflict("The task has no directory of its own, so its work cannot be discarded.")
    if _has_landed(task) or get_landing_run(task):
        raise Conflict("Its work is merged or queued for merging, so no other attempt can replace it.")
    if not task.is_withheld and (
        get_open_pull_requests(task) or get_pull_request_runs(task, PullRequestOperation.OPEN)
    ):
        raise Conflict("It has a pull request, which could be merged beside another attempt. Close that first.")
    dependents = Dependency.objects.filter(predecessor=task)
    is_awaited = task.state == State.COMPLETED and (task.parent_id or dependents.exists())
    if is_awaited or dependents.filter(task__awaits_predecessors=False).exists():
        raise Conflict("Its parent or a dependent task has been given its result, so no other attempt can replace it.")


def _validate_profiles(task: Task, profile_ids: Sequence[UUID], *, is_started: bool) -> None:
    field, definition = "agent_profile_ids", get_definition(task)
    if len(profile_ids) < (1 if is_started else 2):
        raise ValidationFailed(f"{field}: choose {'an agent' if is_started else 'two or three agents'}.", field)
    if AgentProfile.objects.filter(id__in=profile_ids).count() != len(set(profile_ids)):
        raise ValidationFailed(f"{field}: there is no such agent profile.", field)
    step_profile_ids = [step.agent_profile_id for step in definition.steps if step.starts_agent]
    if definition.agent_profile_id or (step_profile_ids and all(step_profile_ids)):
        raise Conflict(f'"{definition.name}" sets the agent of its tasks, so every attempt would have the same one.')


def _ensure_attempt(task: Task) -> Attempt:
    """A kept attempt that is duplicated begins a new group."""
    if task.attempt_status == AttemptStatus.UNDECIDED:
        return Attempt.objects.get(task=task)
    task.attempt_status = AttemptStatus.UNDECIDED
    bases = collect_bases(load_worktree_spec(task.worktree_id)) if task.worktree_id else {}
    return Attempt.objects.update_or_create(task=task, defaults={"group_id": uuid.uuid4(), "bases": bases})[0]


def _select_first_step(task: Task) -> UUID:
    """The step of its first turn, or else the one that it is on."""
    definition = get_definition(task)
    step_id = task.runs.filter(kind=Run.Kind.PROMPT).values_list("step_id", flat=True).first() or task.workflow_step_id
    is_usable = step_id in definition.step_indexes and not definition.completes_task(definition.get_step(step_id))
    return step_id if is_usable else definition.start_step.id


def _create_copy(task: Task, actor: Actor, profile_id: UUID, step_id: UUID) -> Task:
    links = get_repository_links(task)
    request = NewTask.model_construct(
        workflow_step_id=step_id,
        agent_profile_id=profile_id,
        repositories=[
            RepositoryChoice(repository_id=link.repository_id, base_branch=link.base_branch) for link in links
        ],
        blocked_by=get_predecessor_ids(task),
        start_agent=True,
        **{name: getattr(task, name) for name in _COPIED_FIELDS},
    )
    copy = create_task(actor, request).task
    if not copy.is_open:
        raise Conflict(f'"{get_definition(task).name}" completes a new task at once, so no agent would run.')
    copy.attempt_status, copy.host = AttemptStatus.UNDECIDED, task.host or copy.host
    copy_description_attachments(task, copy)
    copy.save()
    return copy


def keep_attempt(task: Task | UUID, actor: Actor) -> Task:
    """Archive the other attempts, whose branches stay, and let this one go on. Repeating it changes nothing."""
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        if task.attempt_status == AttemptStatus.KEPT:
            return task
        if task.attempt_status != AttemptStatus.UNDECIDED:
            raise Conflict("Another attempt was kept already." if task.attempt_status else "The task is no attempt.")
        require_unarchived(task)
        others = [other for other in get_group_tasks(task) if other.id != task.id]
        if any(map(_has_landed, others)) and not _has_landed(task):
            raise Conflict("The branch of another attempt was merged by hand. Keep that one.")
        task.attempt_status = AttemptStatus.KEPT
        record_event(task, EventKind.ATTEMPT_CHANGED, f"Kept, instead of {format_count(len(others), 'other attempt')}.")
        _take_over_dependents(task, [other.id for other in others])
        for other in others:
            other.attempt_status = AttemptStatus.DISCARDED
            record_event(other, EventKind.ATTEMPT_CHANGED, "Another attempt was kept.", kept_task_id=str(task.id))
            archive_task(other, actor)
    return task


def _take_over_dependents(task: Task, other_ids: list[UUID]) -> None:
    for other_id in other_ids:
        rows = Dependency.objects.filter(predecessor=other_id)
        rows.filter(task__in=Dependency.objects.filter(predecessor=task).values("task")).delete()
        rows.filter(task=task).delete()
        rows.update(predecessor=task)
    dependencies.reject_cycle(task, get_tasks(get_predecessor_ids(task)), "blocked_by")
    dependencies.check_predecessors(task)
    get_pending_work().changed_predecessor_ids.add(task.id)
