"""The rows of tasks' working directories. The runner creates and removes the directories themselves."""

from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Exists, F, Model, OuterRef, Q, QuerySet
from django.utils import timezone
from django.utils.text import slugify

from kandev.core.pubsub import Topic
from tasks.lifecycle.store.attempts import get_group_tasks
from tasks.lifecycle.store.loaders import get_parent
from tasks.lifecycle.store.repositories import RepositoryLink, get_repository_links
from tasks.lifecycle.store.run_queue import enqueue_unless_queued
from tasks.lifecycle.store.sandboxes import find_task_profile_id, get_profile_sandbox
from tasks.lifecycle.store.tree_positions import pin_tree_to_host
from tasks.models import Checkout, MergeStatus, Run, State, Task, TaskSession, Worktree
from tasks.queries.worktrees import build_worktree_spec, select_checkouts, select_worktree
from tasks.unit_of_work import begin_unit_of_work, get_unit_of_work, mark_dirty, publish_on_commit
from tasks.worktree_spec import BRANCH_PREFIX, WorktreeSpec
from workflows.sandbox_settings import SandboxSettings


def load_worktree(worktree_id: UUID) -> Worktree:
    worktrees = get_unit_of_work().get_rows(Worktree)
    if worktree_id not in worktrees:
        [worktrees[worktree_id]] = select_worktree(worktree_id)
    return worktrees[worktree_id]


def get_git_worktree(task: Task) -> Worktree | None:
    """The task's worktree, unless it has none or that is a plain directory."""
    worktree = load_worktree(task.worktree_id) if task.worktree_id else None
    return worktree if worktree and worktree.branch else None


def get_checkouts(worktree: Worktree) -> list[Checkout]:
    checkouts = get_unit_of_work().get_rows_by_owner(Checkout)
    if worktree.id not in checkouts:
        checkouts[worktree.id] = select_checkouts(worktree.id) if worktree.branch else []
    return checkouts[worktree.id]


def load_worktree_spec(worktree_id: UUID) -> WorktreeSpec:
    worktree = load_worktree(worktree_id)
    return build_worktree_spec(worktree, get_checkouts(worktree))


def get_revision(task: Task) -> str:
    worktree = get_git_worktree(task)
    return worktree.revision if worktree else ""


def set_approved_revision(task: Task, revision: str) -> None:
    if not task.shares_parent_worktree and (worktree := get_git_worktree(task)):
        update_row(worktree, approved_revision=revision)


def update_row(row: Model, **fields: object) -> None:
    """Write those of `fields` that differ from the row's."""
    changed_names = [name for name, value in fields.items() if getattr(row, name) != value]
    for name in changed_names:
        setattr(row, name, fields[name])
    if changed_names:
        row.save(update_fields=changed_names)


def assign_worktree(task: Task) -> WorktreeSpec:
    """Give the task a directory on this host. A repository or a shared directory pins its whole tree to the host."""
    if task.shares_parent_worktree and not task.worktree_id and (parent := get_parent(task)):
        task.worktree_id = assign_worktree(parent).id
        mark_dirty(task)
    is_new, sandbox = not task.worktree_id, get_profile_sandbox(find_task_profile_id(task))
    if not task.worktree_id:
        name = f"{slugify(task.title)[:30].strip('-_') or 'task'}-{task.id.hex[:12]}"
        task.worktree_id = Worktree.objects.create(host=settings.KANDEV_HOST, path=name, sandbox=sandbox).id
        mark_dirty(task)
    worktree = load_worktree(task.worktree_id)
    if is_new or not task.shares_parent_worktree:
        _add_checkouts(task, worktree, is_new)
    _record_sandbox(task, worktree, sandbox)
    if not task.host and (task.shares_parent_worktree or worktree.branch):
        for member in get_group_tasks(task) if task.attempt_status else [task]:  # Another host may lack the base.
            pin_tree_to_host(member.root_id, settings.KANDEV_HOST)
    return load_worktree_spec(worktree.id)


def _record_sandbox(task: Task, worktree: Worktree, sandbox: dict[str, Any]) -> None:
    """Scripts and git follow the owner's profile, but stay inside once a sandboxed agent has shared the directory."""
    is_enabled, was_enabled = sandbox.get("enabled", True), worktree.sandbox.get("enabled", True)
    if task.shares_parent_worktree:
        sandbox = {**worktree.sandbox, "enabled": is_enabled or was_enabled}
    elif was_enabled and not is_enabled:
        other_sessions = TaskSession.objects.filter(task__worktree=worktree.id).exclude(task=task.id)
        sandbox = {**sandbox, "enabled": other_sessions.filter(agent_profile__sandbox__enabled=True).exists()}
    update_row(worktree, sandbox=sandbox)


def get_sandbox_settings(task: Task, profile_sandbox: dict[str, Any]) -> SandboxSettings:
    """Those of an agent with this profile. A task that shares a directory may have another profile than its owner."""
    checkouts = get_checkouts(load_worktree(task.worktree_id)) if task.worktree_id else ()
    return SandboxSettings.combine(profile_sandbox, *(vars(checkout)["repository_sandbox"] for checkout in checkouts))


def _add_checkouts(task: Task, worktree: Worktree, is_new: bool) -> None:
    """Create a `Checkout` for each repository that has none. Only a sole repository is at the directory's root."""
    links, checkouts = get_repository_links(task), {row.repository_id: row for row in get_checkouts(worktree)}
    if all(link.repository_id in checkouts for link in links):
        return
    update_row(worktree, branch=BRANCH_PREFIX + worktree.path)
    used_names = {row.subdirectory for row in checkouts.values()}
    for link in links:
        checkout = checkouts.get(link.repository_id)
        if checkout and checkout.subdirectory:
            continue
        name = "" if is_new and len(links) == 1 else slugify(link.name)[:60] or "repository"
        if name and name in used_names:
            name += f"-{link.repository_id.hex[:8]}"
        used_names.add(name)
        if checkout:
            update_row(checkout, subdirectory=name)
        else:
            candidates, parent_checkout_id = list_base_candidates(task, link)
            Checkout.objects.create(
                worktree_id=worktree.id,
                repository_id=link.repository_id,
                subdirectory=name,
                base_candidates=candidates,
                parent_checkout_id=parent_checkout_id,
            )
    del get_unit_of_work().get_rows_by_owner(Checkout)[worktree.id]


def list_base_candidates(task: Task, link: RepositoryLink) -> tuple[list[str], UUID | None]:
    """The task's own base branch if it has one; else its ancestors' branches, nearest first, and then their base.

    The second value is the id of the nearest ancestor's checkout.
    """
    parent = None if link.base_branch else get_parent(task)
    parent_links = get_repository_links(parent) if parent else ()
    parent_link = next((other for other in parent_links if other.repository_id == link.repository_id), None)
    if not parent or not parent_link:
        return [link.base_branch], None
    candidates, checkout_id = list_base_candidates(parent, parent_link)
    worktree = get_git_worktree(parent)
    for checkout in get_checkouts(worktree) if worktree else ():
        if worktree and checkout.repository_id == link.repository_id:
            return [worktree.branch, *candidates], checkout.id
    return candidates, checkout_id


def enqueue_capture(task: Task, turn: Run | None = None) -> None:
    """Have the runner record the state of the task's files, as the checkpoint of `turn` if that is given.

    If that fails, the task's next run reports it.
    """
    payload = {"reruns_script": False, "is_optional": True, "turn_id": str(turn.id) if turn else None}
    enqueue_unless_queued(task, kind=Run.Kind.SETUP, payload=payload)


def update_worktree(worktree_id: UUID, **fields: object) -> None:
    with begin_unit_of_work() as unit:
        Worktree.objects.filter(id=worktree_id).update(**fields)
        if worktree := unit.get_rows(Worktree).get(worktree_id):
            vars(worktree).update(fields)


def _filter_unused_worktrees() -> QuerySet[Worktree]:
    """Those whose tasks are all archived, or are completed subtasks whose work their parent has."""
    is_merged = Q(
        merged_cycle=F("completion_cycle"), worktree__merge_status__in=(MergeStatus.MERGED, MergeStatus.EMPTY)
    )
    is_delivered = Q(state=State.COMPLETED, parent__isnull=False) & (is_merged | Q(shares_parent_worktree=True))
    users = Task.objects.filter(~is_delivered, worktree=OuterRef("id"), archived_at__isnull=True)
    open_runs = Run.objects.filter(task__worktree=OuterRef("id"), ended_at__isnull=True)
    return Worktree.objects.filter(~Exists(users), ~Exists(open_runs.exclude(status=Run.Status.PARKED)))


def release_unused_worktrees(worktree_ids: list[UUID]) -> None:
    """Mark them for the runner to remove."""
    unreleased = _filter_unused_worktrees().filter(id__in=worktree_ids, released_at__isnull=True)
    if unreleased.update(released_at=timezone.now()):
        publish_on_commit(Topic.CONTROL)


def is_worktree_removable(worktree_id: UUID) -> bool:
    """The runner checks this just before the removal: a task may have been unarchived or reopened since the release."""
    same_path = Task.objects.filter(archived_at__isnull=True, worktree__path=OuterRef("path")).exclude(
        worktree=worktree_id
    )
    return _filter_unused_worktrees().filter(~Exists(same_path), id=worktree_id).exists()
