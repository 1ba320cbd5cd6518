"""The operations of which a history consists. Each creates the tasks that it needs, so it can run in any state."""

from functools import partial

from tests.git_model import user_operations
from tests.git_model.agent_operations import AMBIGUOUS_CHANGES, CHANGES
from tests.git_model.oracle import require_invariant
from tests.git_model.task_actions import (
    STRATEGIES,
    add_root_task,
    approve_move,
    choose_mergeable_task,
    choose_task,
    land_task,
    request_merge,
    restore_files,
    run_turn,
    start_turn,
)
from tests.git_model.user_operations import CHECKOUT_OPERATIONS

OPERATIONS = {}


def register_operation(function):
    OPERATIONS[function.__name__] = function
    return function


def choose_or_add_task(history):
    return (history.random.random() < 0.7 and choose_task(history)) or add_root_task(history)


def apply_change(change_name, history):
    run_turn(history, choose_or_add_task(history), change_name, sends_signal=history.random.random() < 0.75)


def apply_checkout_operation(name, history):
    """The operation is followed by a landing on the branch that it is about."""
    task = choose_mergeable_task(history)
    CHECKOUT_OPERATIONS[name](history, task.base)
    if history.random.random() < 0.7:
        request_merge(history, task, history.random.choice(STRATEGIES))
    history.finish_step()


def merge_with_strategy(strategy, history):
    task = choose_mergeable_task(history)
    if history.random.random() < 0.5:
        user_operations.commit_on_base(history, task.base)
    request_merge(history, task, strategy, expected_revision=task.row["revision"])
    history.finish_step()


OPERATIONS |= {name: partial(apply_change, name) for name in CHANGES}
OPERATIONS |= {name: partial(apply_checkout_operation, name) for name in CHECKOUT_OPERATIONS}
OPERATIONS |= {f"merge_with_{strategy}": partial(merge_with_strategy, strategy) for strategy in STRATEGIES}


@register_operation
def ignore_rework(history):
    run_turn(history, choose_or_add_task(history), history.random.choice(AMBIGUOUS_CHANGES), repairs_checkout=False)


@register_operation
def inspect_checkpoint(history):
    """A turn on an open task that sends no signal is followed by nothing but its checkpoint."""
    task = run_turn(history, add_root_task(history), "leave_file_uncommitted", sends_signal=False)
    history.oracle.verify_untouched_checkout(task)


def choose_completed_task(history):
    return choose_task(history, lambda task: task.is_completed) or run_turn(history, add_root_task(history, "manual"))


@register_operation
def change_finished_work(history):
    change_name = history.random.choice(("commit_files", "leave_file_uncommitted", "amend_commit", "break_check"))
    run_turn(history, choose_completed_task(history), change_name, sends_signal=history.random.random() < 0.5)


@register_operation
def ask_finished_task(history):
    task = choose_completed_task(history)
    visit = task.row["visit"]
    start_turn(history, task, [], sends_signal=False)
    history.finish_step()
    is_finished = task.is_completed and task.row["visit"] == visit
    require_invariant("reopening", is_finished, f"A turn that changed nothing has reopened {task.name}.")


def run_delegation(history, change_names, *, signal_probability=1.0):
    parent = choose_task(history, lambda task: not task.is_completed and task.repairs_checkout)
    parent = parent if parent and history.random.random() < 0.5 else add_root_task(history)
    commands, calls = CHANGES["commit_files"](history, parent), []
    for change_name in change_names:
        child = history.add_task("manual", parent.base, parent)
        history.log_step(f"{parent.name} agent: delegate {child.name}")
        sends_signal = history.random.random() < signal_probability
        plan_name = history.write_plan(child, CHANGES[change_name](history, child), sends_signal=sends_signal)
        arguments = {"title": child.name, "parent_id": "self", "prompt": plan_name}
        calls.append(["call", "create_task_kandev", arguments | {"workflow_id": history.workflows["manual"]["id"]}])
    start_turn(history, parent, commands, calls=calls, sends_signal=False)
    history.finish_step()
    return parent


@register_operation
def delegate_to_subtasks(history):
    run_delegation(history, history.random.sample(list(CHANGES), 2), signal_probability=0.8)


@register_operation
def delegate_conflicting_work(history):
    run_delegation(history, [history.random.choice(("edit_shared_file", "bump_submodule"))] * 2)


@register_operation
def change_finished_subtask(history):
    child = choose_task(history, lambda task: task.parent and task.is_completed)
    run_turn(history, child or history.list_children(run_delegation(history, ["bump_submodule"]))[-1])


@register_operation
def rewrite_base_under_subtask(history):
    """The parent is rebased onto the rewritten base, while its subtask still has the dropped commit."""
    user_operations.commit_on_base(history, history.user.branches[0])
    parent = run_delegation(history, ["edit_shared_file"], signal_probability=0)
    user_operations.rewrite_base(history, parent.base)
    run_turn(history, parent, history.random.choice(("edit_shared_file", "commit_files")), sends_signal=False)
    history.post_action(parent, "update-from-base")
    history.finish_step()
    run_turn(history, history.list_children(parent)[-1])


@register_operation
def edit_task_files(history):
    """The user writes to the task's directory after reading its revision."""
    task = choose_mergeable_task(history)
    revision, name = task.row["revision"], history.create_work_file(task)
    (task.directory / name).write_text(name)
    history.log_step(f"user: write {name} in the directory of {task.name}")
    is_queued = request_merge(history, task, expected_revision=revision)
    require_invariant("revision", not is_queued, f"{task.name} was queued with a stale expected_revision.")
    run_turn(history, task)


@register_operation
def merge_concurrently(history):
    """Two tasks pass alone, and conflict or fail together."""
    change_name = history.random.choice(("add_exclusive_file", "edit_shared_file"))
    first_task = run_turn(history, add_root_task(history, "manual"), change_name)
    second_task = run_turn(history, add_root_task(history, "manual", first_task.base), change_name)
    user_operations.remove_obstacles(history)
    for task in (first_task, second_task):
        request_merge(history, task, history.random.choice(STRATEGIES))
    history.finish_step()
    statuses = [task.row["merge_status"] for task in (first_task, second_task)]
    require_invariant("liveness", statuses == ["merged"] * 2, f"The queue has left the merge statuses {statuses}.")


@register_operation
def merge_stale_revision(history):
    task = choose_mergeable_task(history)
    revision = task.row["revision"]
    run_turn(history, task, history.random.choice(("commit_files", "leave_file_uncommitted")))
    is_queued = request_merge(history, task, expected_revision=revision)
    require_invariant("revision", not is_queued, f"{task.name} was queued with a stale expected_revision.")


@register_operation
def approve_stale_revision(history):
    task = run_turn(history, add_root_task(history, "approval"))
    revision = task.row["revision"]
    run_turn(history, task, sends_signal=history.random.random() < 0.5)
    status = history.post_action(task, "approve", expected_revision=revision)
    require_invariant("revision", status == 409, f"{task.name} was approved with a stale expected_revision.")
    history.finish_step()
    if task.wait_kind == "approval":
        approve_move(history, task)
        history.finish_step()


@register_operation
def force_merge(history):
    task = run_turn(history, add_root_task(history, "manual"), "break_check", sends_signal=False)
    user_operations.remove_obstacles(history)
    history.forced_task, task.was_forced = task, True
    request_merge(history, task, force=True)
    history.finish_step()
    history.forced_task = None
    events = history.server.list_history(task.id, "events")
    is_recorded = any(event["kind"] == "landed" and event["data"]["is_forced"] for event in events)
    require_invariant("checked_landing", is_recorded, f"No event records the forced landing of {task.name}.")


@register_operation
def merge_over_user_file(history):
    """The user has an edited, an untracked or an ignored file at a path that the task changes."""
    task = add_root_task(history, "manual")
    name = history.random.choice(("", ".local", "shared"))
    name = name if name == "shared" else history.create_work_file(task, name)
    start_turn(history, task, [f"commit_file {name}", *CHANGES["commit_files"](history, task)])
    history.finish_step()
    user_operations.create_colliding_file(history, task.base, name)
    request_merge(history, task, history.random.choice(STRATEGIES))
    history.finish_step()


@register_operation
def change_checkout_during_checks(history):
    task = choose_mergeable_task(history)
    pause_path, paused_path = history.records_directory / "pause", history.records_directory / "paused"
    pause_path.touch()
    request_merge(history, task, history.random.choice(STRATEGIES))
    history.wait_until_idle(or_condition=paused_path.exists)
    history.log_step("while a check is running:")
    names = [name for name in CHECKOUT_OPERATIONS if name != "collect_garbage"]  # `--prune=now` is unsafe meanwhile.
    CHECKOUT_OPERATIONS[history.random.choice(names)](history, task.base)
    pause_path.unlink(missing_ok=True)
    paused_path.unlink(missing_ok=True)
    history.finish_step()


@register_operation
def commit_on_task_branch(history):
    task, user = choose_mergeable_task(history), history.user
    if task.was_checked_out:
        user_operations.switch_to_base(history, task.base)
        run_turn(history, task)
    with history.oracle.allow_checkout_changes():
        user.remove_obstacles()
        user.run_git("switch", task.branch)
        user.commit_file(name := history.create_work_file(task), name)
        user.current_branch = None
        user.switch_branch(task.base)
    history.log_step(f"user: commit {name} on the branch of {task.name}, and switch to {task.base.name}")
    run_turn(history, task)


@register_operation
def update_from_base(history):
    task = choose_task(history, lambda task: task.repairs_checkout) or choose_mergeable_task(history)
    name = history.random.choice(("commit_on_base", "commit_conflict_on_base", "rewrite_base"))
    CHECKOUT_OPERATIONS[name](history, task.base)
    history.post_action(task, "update-from-base")
    history.finish_step()


@register_operation
def restore_checkpoint(history):
    task = choose_task(history, lambda task: task.checkpoint_files) or run_turn(history, add_root_task(history))
    checkpoint_id = history.random.choice(list(task.checkpoint_files))
    run_turn(history, task, history.random.choice(list(CHANGES)), sends_signal=False)
    restore_files(history, task, checkpoint_id)
    task.repairs_checkout = True


@register_operation
def restore_from_ambiguous_state(history):
    task = run_turn(history, add_root_task(history), sends_signal=False)
    run_turn(history, task, history.random.choice(AMBIGUOUS_CHANGES), sends_signal=False)
    restore_files(history, task, next(iter(task.checkpoint_files)))


@register_operation
def undo_restore(history):
    task = run_turn(history, choose_or_add_task(history), sends_signal=False)
    first_checkpoint_id = next(iter(task.checkpoint_files), None)
    if not first_checkpoint_id or not task.directory.exists():
        task = run_turn(history, add_root_task(history), sends_signal=False)
        first_checkpoint_id = next(iter(task.checkpoint_files))
    run_turn(history, task, "leave_file_uncommitted", sends_signal=False)
    files = task.read_files() if task.directory.exists() else task.checkpoint_files[first_checkpoint_id]
    restore_files(history, task, first_checkpoint_id)
    checkpoints = history.server.list_history(task.id, "checkpoints")
    checkpoint_id = [checkpoint["id"] for checkpoint in checkpoints if checkpoint["cause"] == "before_restore"][-1]
    task.checkpoint_files[checkpoint_id] = files
    restore_files(history, task, checkpoint_id)


@register_operation
def archive_task(history):
    task = choose_or_add_task(history)
    if not task.id or history.random.random() < 0.5:
        run_turn(history, task, "write_ignored_file", sends_signal=False)
    history.post_action(task, "archive")
    history.finish_step()
    return task


@register_operation
def unarchive_task(history):
    task = archive_task(history)
    history.post_action(task, "unarchive")
    history.finish_step()
    run_turn(history, task)
    missing_files = [name for name in task.ignored_files if not (task.directory / name).exists()]
    is_restored = not missing_files or not task.directory.exists()
    require_invariant("no_lost_work", is_restored, f"{task.name} was unarchived without {missing_files}.")


@register_operation
def delete_task(history):
    task = choose_task(history, lambda task: not task.parent and not history.list_children(task))
    task = run_turn(history, task or add_root_task(history), history.random.choice(list(CHANGES)), sends_signal=False)
    history.log_step(f"user: delete {task.name}")
    history.server.request("DELETE", f"/api/v1/tasks/{task.id}")
    task.is_deleted = True
    history.finish_step()


def prepare_landing(history):
    task = run_turn(history, add_root_task(history, "manual"))
    user_operations.remove_obstacles(history)
    user_operations.commit_on_base(history, task.base)
    if history.random.random() < 0.3:
        user_operations.switch_to_other_branch(history, task.base)
    return partial(request_merge, history, task, history.random.choice(STRATEGIES))


def prepare_restore(history):
    task = run_turn(history, add_root_task(history, "manual"), sends_signal=history.random.random() < 0.5)
    [checkpoint_id] = task.checkpoint_files
    run_turn(history, task, history.random.choice(list(CHANGES)), sends_signal=False)
    return partial(restore_files, history, task, checkpoint_id)


def prepare_cleanup(history):
    task = run_turn(history, add_root_task(history), "write_ignored_file", sends_signal=False)
    run_turn(history, task, history.random.choice(("leave_file_uncommitted", "bump_submodule")), sends_signal=False)
    return partial(history.post_action, task, "archive")


def prepare_child_merge(history):
    return partial(run_delegation, history, [history.random.choice(("leave_file_uncommitted", "bump_submodule"))])


def prepare_turn(history):
    return partial(apply_change, history.random.choice(list(CHANGES)), history)


# Each function prepares a state, and returns the request that reaches the fault point from there.
FAULT_POINTS = {
    **dict.fromkeys(("before_landing_checks", "before_base_move", "after_base_move"), prepare_landing),
    **dict.fromkeys(("before_restore", "after_restore"), prepare_restore),
    **dict.fromkeys(("before_cleanup", "after_cleanup"), prepare_cleanup),
    **dict.fromkeys(("before_merge", "after_merge"), prepare_child_merge),
    "before_turn_end": prepare_turn,
}


def crash_at_fault_point(name, history):
    send_request, crashes = FAULT_POINTS[name](history), []

    def handle_crash():
        crashes.append(name)
        history.log_step(f"server: killed at {name}")
        if FAULT_POINTS[name] is prepare_landing and history.random.random() < 0.5:
            user_operations.commit_on_base(history, history.tasks[-1].base)

    history.server.on_crash = handle_crash
    history.server.arm_fault_point(name)
    send_request()
    history.finish_step()
    assert crashes == [name], f"The server did not reach the fault point {name}."


OPERATIONS |= {f"crash_{name}": partial(crash_at_fault_point, name) for name in FAULT_POINTS}


def land_remaining_tasks(history):
    """The last operation of every history."""
    user_operations.remove_obstacles(history)
    for task in history.tasks:
        if task.is_active and not task.parent:
            land_task(history, task)
