"""The task graphs and the changes that start each kind of cascade. See test_cascades.py."""

from itertools import pairwise

from tasks import lifecycle
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tasks.models import Dependency, LimitKind, Task
from tests.factories import DONE, WORK, TaskFactory, build_user_actor
from tests.lifecycle.helpers import (
    complete_tasks,
    copy_task,
    create_child_task,
    create_task_with_steps,
    get_step,
    send_message,
    set_state,
    update_step,
)


def enable_pull(task):
    update_step(task, "s1", wip_limit=1, pull_from_step=get_step(task, "s0"))
    reconcile_tasks()


def create_dependents(count, *, is_chain):
    first = create_task_with_steps({}, DONE)
    dependents = copy_task(TaskFactory(workflow=first.workflow, blocked_by=[first.id]), count)
    Dependency.objects.bulk_create(
        Dependency(task=task, predecessor=previous if is_chain else first) for previous, task in pairwise(dependents)
    )
    return first


def create_tree(count):
    root = create_task_with_steps({}, DONE)
    copy_task(create_child_task(root), count)
    return root


# Each of these creates `count` tasks, and returns the change that affects them all.


def prepare_pull(count):
    first, *_ = copy_task(create_task_with_steps({}, DONE), count)
    return lambda: enable_pull(first)


def prepare_chain(count):
    first = create_dependents(count, is_chain=True)
    return lambda: enable_pull(first)


def prepare_fan_out(count):
    first = create_dependents(count, is_chain=False)
    return lambda: complete_tasks(first)


def prepare_limit_removal(count):
    holder = create_task_with_steps({**WORK, "wip_limit": 1}, DONE)
    copy_task(TaskFactory(workflow=holder.workflow), count)
    return lambda: (update_step(holder, "s0", wip_limit=0), reconcile_tasks())


def prepare_cancel(count):
    root = create_tree(count)
    return lambda: set_state(root, "CANCELLED")


def prepare_archive(count):
    root = create_tree(count)
    return lambda: lifecycle.archive_task(root.id, build_user_actor())


def prepare_unarchive(count):
    root = create_tree(count)
    Task.objects.filter(root_id=root.id).update(archived_at=root.created_at)
    return lambda: lifecycle.unarchive_task(root.id, build_user_actor())


def prepare_delete(count):
    root = create_tree(count)
    return lambda: lifecycle.delete_task(root.id, build_user_actor(), cascade=True)


def prepare_brake_release(count):
    root = create_tree(count)
    Task.objects.filter(root_id=root.id).update(limit_kind=LimitKind.BUDGET)
    return lambda: send_message(root)


# The function, the kind of event that each task gets, and how many other tasks get one.
CASCADES = {
    "pull": (prepare_pull, "moved", 0),
    "chain": (prepare_chain, "moved", 1),
    "fan_out": (prepare_fan_out, "unblocked", 0),
    "limit_removal": (prepare_limit_removal, "admitted", 0),
    "cancel": (prepare_cancel, "state", 1),
    "archive": (prepare_archive, "archived", 1),
    "unarchive": (prepare_unarchive, "unarchived", 1),
    "delete": (prepare_delete, "deleted", 1),
    "brake_release": (prepare_brake_release, "released", 1),
}
