"""`blocked_by`: a task enters its step once, when all its predecessors are COMPLETED."""

from collections.abc import Sequence
from uuid import UUID

from kandev.core.errors import ValidationFailed
from tasks.lifecycle.rules import merges, transitions
from tasks.lifecycle.store.dependencies import select_wait_edges, select_waiting_dependent_ids
from tasks.lifecycle.store.idempotency import insert_idempotency_key
from tasks.lifecycle.store.loaders import get_parent, get_step, get_tasks
from tasks.lifecycle.store.pending_triggers import request_trigger
from tasks.lifecycle.store.repositories import get_repository_ids
from tasks.lifecycle.store.run_queue import enqueue_notice
from tasks.lifecycle.store.sessions import get_live_session
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.wip_slots import release_wip_slot
from tasks.models import Dependency, EventKind, State, Task
from tasks.models.dependency import PredecessorFailure, get_predecessor_failure
from tasks.models.json_types import PendingEntry
from tasks.unit_of_work import get_pending_work, mark_dirty
from workflows.engine.triggers import Trigger
from workflows.prompts import quote_text, render_prompt_template


def reject_cycle(waiter: Task, awaited_tasks: Sequence[Task], field: str) -> None:
    """A task waits for its predecessors and its children. Reject new waits that would lead back to `waiter`.

    The search starts at `waiter`, which is usually new, so that building a chain does not traverse it for each link.
    """
    awaited_ids = {task.id for task in awaited_tasks}
    level: dict[UUID, UUID | None] = {waiter.id: waiter.id}
    next_ids = dict(level)
    while awaited_ids and level and awaited_ids.isdisjoint(level):
        level = {source: target for source, target in select_wait_edges(list(level)) if source not in next_ids}
        next_ids.update(level)
    if first_id := next(filter(awaited_ids.__contains__, level), None):
        path = [waiter.id, first_id]
        while path[-1] != waiter.id:
            path.append(next_ids[path[-1]] or waiter.id)
        titles = " → ".join(f'"{task.title}"' for task in get_tasks(path))
        raise ValidationFailed(f"{field}: these tasks would wait for each other for ever: {titles}.", field)


def check_dependents(task_ids: list[UUID]) -> None:
    for task in get_tasks(task_ids):
        check_predecessors(task)


def check_predecessors(task: Task) -> None:
    """Unblock the task if all its predecessors are COMPLETED, report any that cannot complete, and save it."""
    if task.awaits_predecessors and task.is_open:
        pairs = _load_predecessors(task)
        unmet_pairs = [
            (dependency, predecessor)
            for dependency, predecessor in pairs
            if (predecessor.state if predecessor else dependency.last_state) != State.COMPLETED
        ]
        task.awaits_predecessors = bool(unmet_pairs)
        for dependency, predecessor in unmet_pairs:
            state, archived_at = (predecessor.state, predecessor.archived_at) if predecessor else (None, None)
            if failure := get_predecessor_failure(state, archived_at):
                _report_failure(task, dependency, predecessor, failure)
        if not unmet_pairs:
            _unblock_task(task, pairs)
    task.save()


def release_slot_if_blocked(task: Task) -> None:
    """Otherwise the task could block a predecessor that waits for its WIP slot."""
    if task.awaits_predecessors and task.is_open and not task.current_visit.pending_entry and get_step(task).wip_limit:
        task.current_visit.pending_entry = PendingEntry(on_enter=False, start=None)
        release_wip_slot(task)
        task.save()


def block_on_reopened_predecessor(task: Task, source: Task) -> None:
    """`source` was reopened before `task` had merged its work. A dependent must not start without that work."""
    if task.is_open and source.state != State.COMPLETED and task.dependencies.filter(predecessor=source.id).exists():
        task.awaits_predecessors = True
        check_predecessors(task)
        release_slot_if_blocked(task)


def _load_predecessors(task: Task) -> list[tuple[Dependency, Task | None]]:
    """Each dependency with its predecessor, which is None if it was deleted."""
    dependencies = list(task.dependencies.order_by("id"))
    predecessor_ids = [dependency.predecessor_id for dependency in dependencies if dependency.predecessor_id]
    predecessors: dict[UUID | None, Task] = {predecessor.id: predecessor for predecessor in get_tasks(predecessor_ids)}
    return [(dependency, predecessors.get(dependency.predecessor_id)) for dependency in dependencies]


def _unblock_task(task: Task, pairs: list[tuple[Dependency, Task | None]]) -> None:
    record_event(task, EventKind.UNBLOCKED, "It waits for no other task now.")
    for dependency, predecessor in pairs:
        if predecessor:
            task.host = task.host or predecessor.host
            merges.request_merge(task, predecessor)
        elif (worktree := dependency.last_worktree) and worktree.checkouts.filter(
            repository__in=get_repository_ids(task)
        ):
            merges.enqueue_merge(task, dependency.last_title, worktree.id)
    request_trigger(task, Trigger.BLOCKER_RESOLVED)
    transitions.request_entry(task)
    mark_dirty(task)


def _report_failure(task: Task, dependency: Dependency, predecessor: Task | None, failure: PredecessorFailure) -> None:
    cycle = predecessor.completion_cycle if predecessor else 0
    if not insert_idempotency_key(task, f"held:{dependency.id}:{cycle}:{failure.value}"):
        return
    title = predecessor.title if predecessor else dependency.last_title
    record_event(task, EventKind.PREDECESSOR_FAILED, f'It cannot start: "{title}" {failure.label}.')
    parent = get_parent(task)
    if parent and parent.is_open and get_live_session(parent):
        text = render_prompt_template(
            "blocked_subtask",
            task=task,
            predecessor_id=dependency.predecessor_id,
            reason=failure.label,
            titles=quote_text(f"{task.title}\n{title}"),
        )
        enqueue_notice(parent, text)


def detach_deleted_predecessor(task: Task) -> None:
    """Copy what its dependents still need into their `Dependency` rows, and have them checked."""
    for dependent_id in select_waiting_dependent_ids([task.id]):
        get_pending_work().dependent_ids_to_check.add(dependent_id)
    Dependency.objects.filter(predecessor=task.id).update(
        predecessor=None, last_title=task.title, last_state=task.state, last_worktree=task.worktree_id
    )
