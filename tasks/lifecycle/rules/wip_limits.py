"""WIP limits and pulls.

A task that arrives at a full step waits there without entering. An idle parent lends its slot to its own descendants
only, so they can never be blocked by it. The holders of a slot may then all have prompts, so `scheduler.get_next_run`
also keeps the number of working tasks within the limit.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from uuid import UUID, uuid4

from tasks.lifecycle.rules import transitions
from tasks.lifecycle.store import wip_slots
from tasks.lifecycle.store.completion_signal import get_signal
from tasks.lifecycle.store.loaders import (
    get_definition,
    get_descendant_ids,
    get_parent,
    get_step,
    get_task,
    get_tasks,
    load_definition,
)
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.wip_slots import SlotHolder
from tasks.models import EventKind, Priority, Task
from tasks.unit_of_work import get_pending_work, get_unit_of_work
from workflows.engine.definitions import StepDefinition, WorkflowDefinition

BORROWER_IDS_PER_TASK = 200  # Searching this many ids takes about as long as changing one task.


def fill_wip_slots(step_id: UUID) -> None:
    """Admit or pull at least one task if that is possible, and then as many as the unit of work has capacity for."""
    for workflow_id in wip_slots.select_workflow_ids(step_id):
        definition = load_definition(workflow_id)
        if definition.workspace_id in get_unit_of_work().locked_workspace_ids:
            _fill_step(definition, definition.get_step(step_id))


def _fill_step(definition: WorkflowDefinition, step: StepDefinition) -> None:
    queued_ids, source = wip_slots.select_queued_ids(step.id), definition.get_pull_source(step)
    holders_by_slot: dict[UUID, list[SlotHolder]] = {}
    for holder in wip_slots.select_holders(step.id) if step.wip_limit else ():
        holders_by_slot.setdefault(holder.slot_id, []).append(holder)
        if holder.has_queued_run and not holder.has_started_run:  # It may wait for another holder's turn to end.
            get_pending_work().task_ids_to_schedule.add(holder.id)
    if step.wip_limit:  # These are scheduled before any task that is admitted below, or a long queue would starve them.
        get_pending_work().dirty_task_ids.add_all(wip_slots.select_finished_ids_with_queued_runs(step.id))
    free_count = max(0, step.wip_limit - len(holders_by_slot)) if step.wip_limit else len(queued_ids)
    if queued_ids and free_count:
        tasks = get_tasks(queued_ids[: min(free_count, _get_capacity())])
        for task in tasks:
            _admit_task(task, uuid4() if step.wip_limit else None)
        _record_progress(step, len(tasks))
        return
    for slot_id, holders in holders_by_slot.items() if source or queued_ids else ():
        if _lend_slot(definition, step, slot_id, holders, may_pull=not free_count):
            _record_progress(step, 1)
            return
    if source and free_count:
        requires_signal = definition.requires_signal(source)
        candidate_ids = chain.from_iterable(
            wip_slots.select_pullable_ids(source.id, requires_signal, priority) for priority in Priority.values
        )
        # A task that completes on arrival takes no slot.
        max_count = _get_capacity() if definition.completes_task(step) else min(free_count, _get_capacity())
        if pulled_count := _pull_tasks(definition, step, candidate_ids, max_count):
            _record_progress(step, pulled_count)


def _get_capacity() -> int:
    return max(1, get_unit_of_work().remaining_capacity)


def _record_progress(step: StepDefinition, task_count: int) -> None:
    """Fill the step again, once the changed tasks are saved: in this transaction if it has capacity, or in the next."""
    get_unit_of_work().remaining_capacity -= task_count
    get_pending_work().step_ids_to_fill.add(step.id)


def _lend_slot(
    definition: WorkflowDefinition, step: StepDefinition, slot_id: UUID, holders: list[SlotHolder], *, may_pull: bool
) -> bool:
    """If all the slot's holders are idle, admit or pull a descendant of the deepest. Return whether there was one."""
    lender = max(holders, key=lambda holder: holder.depth)
    if not lender.has_children or any(holder.has_queued_run or holder.has_started_run for holder in holders):
        return False
    lending_task = get_task(lender.id)
    # A small tree is searched by its ids. In a large one, the first of the step's tasks that belongs to it is taken.
    is_tree_large = len(wip_slots.select_tree_ids(lending_task.root_id)) > wip_slots.MAX_SMALL_TREE_SIZE
    if borrower_ids := _find_queued_descendant(step, lending_task, is_tree_large):
        _admit_task(get_task(borrower_ids[0]), slot_id)
        return True
    if not may_pull or not (source := definition.get_pull_source(step)):
        return False
    candidate_ids = _find_pullable_descendants(
        source.id, definition.requires_signal(source), lending_task, is_tree_large
    )
    return bool(_pull_tasks(definition, step, candidate_ids, 1))  # It joins the queue, and borrows in the next fill.


def _find_queued_descendant(step: StepDefinition, lender: Task, is_tree_large: bool) -> list[UUID]:
    """The earliest one. A large subtree is read only if another branch of its tree is ahead in the queue."""
    if is_tree_large:
        first_ids = wip_slots.select_first_queued_id_in_tree(step.id, lender.root_id, lender.depth)
        if not first_ids or _is_descendant(get_task(first_ids[0]), lender):
            return first_ids
    return wip_slots.select_first_queued_id(step.id, _list_borrower_ids(lender))


def _find_pullable_descendants(
    source_step_id: UUID, requires_signal: bool, lender: Task, is_tree_large: bool
) -> Iterator[UUID]:
    """Most urgent first. A large subtree is read only if its tree's first candidate is not pulled."""
    if is_tree_large:
        candidate_ids = chain.from_iterable(
            wip_slots.select_pullable_ids_in_tree(
                source_step_id, requires_signal, priority, lender.root_id, lender.depth
            )
            for priority in Priority.values
        )
        if not (first_id := next(candidate_ids, None)):
            return
        if _is_descendant(get_task(first_id), lender):
            yield first_id
    yield from wip_slots.select_pullable_ids_among(source_step_id, requires_signal, _list_borrower_ids(lender))


def _is_descendant(task: Task, ancestor: Task) -> bool:
    for _ in range(task.depth - ancestor.depth):
        task = get_parent(task) or task
    return task.id == ancestor.id


def _list_borrower_ids(lender: Task) -> list[UUID]:
    borrower_ids = get_descendant_ids(lender)
    get_unit_of_work().remaining_capacity -= len(borrower_ids) // BORROWER_IDS_PER_TASK
    return borrower_ids


def _pull_tasks(
    definition: WorkflowDefinition, step: StepDefinition, candidate_ids: Iterable[UUID], max_count: int
) -> int:
    """Return the number of tasks that have moved."""
    moved_count = 0
    for task in filter(_is_still_pullable, map(get_task, candidate_ids)):
        move = transitions.build_move(definition, step, "it has a free slot, and pulls")
        moved_count += transitions.apply_move(task, move)
        if moved_count == max_count:
            break
    return moved_count


def _is_still_pullable(task: Task) -> bool:
    """The query for candidates does not see what this fill has changed but not saved."""
    lacks_signal = get_definition(task).requires_signal(get_step(task)) and not get_signal(task)
    return not lacks_signal and not task.current_visit.is_turn_complete_due and not get_blocking_question(task)


def _admit_task(task: Task, slot: UUID | None) -> None:
    task.current_visit.wip_slot = slot
    if entry := task.current_visit.pending_entry:
        record_event(task, EventKind.ADMITTED, f'There is a free slot on "{get_step(task).name}".')
        transitions.enter_step(task, entry)
    task.save()
