"""The requests from which operations are composed: starting tasks and turns, approving, merging and restoring."""

from tests.git_model.agent_operations import AMBIGUOUS_CHANGES, CHANGES
from tests.git_model.oracle import require_invariant

STRATEGIES = ("merge", "squash", "rebase")


def choose_task(history, predicate=lambda task: True):
    """A random active task that satisfies `predicate`, or None."""
    tasks = [task for task in history.tasks if task.is_active and task.root.is_active and predicate(task)]
    return history.random.choice(tasks) if tasks else None


def add_root_task(history, workflow_name="", base=None):
    """Return a task that `start_turn` will create. Its base is the one that the server should choose by default."""
    user = history.user
    default_base = user.branches[0] if history.has_default_branch else not user.is_rebasing and user.current_branch
    workflow_name = workflow_name or history.random.choice(("manual", "manual", "automatic", "approval"))
    task = history.add_task(workflow_name, base or default_base or user.branches[0])
    task.requested_base = "" if task.base is default_base else task.base.name
    history.log_step(f"user: create {task.name} ({workflow_name}, base_branch={task.requested_base!r})")
    return task


def start_turn(history, task, commands, **plan_options):
    """Create the task if it is new, or else send it a message."""
    plan_name = history.write_plan(task, ["repair_checkout", *commands] if commands else [], **plan_options)
    task.was_checked_out &= not history.user.current_branch
    if task.id:
        history.server.call_api("POST", f"/tasks/{task.id}/messages", {"content": plan_name})
        return
    body = {"title": task.name, "external_id": task.name, "description": plan_name}
    body["workflow_id"] = history.workflows[task.workflow_name]["id"]
    body["repositories"] = [{"repository_id": history.repository["id"], "base_branch": task.requested_base}]
    task.id = history.server.call_api("POST", "/tasks", body)["id"]


def run_turn(history, task, change_name="commit_files", *, sends_signal=True, repairs_checkout=True):
    """Run one turn, and the rework that follows from it. Return `task`."""
    turn_count, oracle = len(history.oracle.read_turns(task)), history.oracle
    commands = CHANGES[change_name](history, task)
    start_turn(history, task, commands, sends_signal=sends_signal, repairs_checkout=repairs_checkout)
    history.finish_step()
    turns = oracle.read_turns(task)[turn_count:]
    if not repairs_checkout:
        is_returned_once = len(turns) == 2 or (len(turns) == 1 and turn_count)  # Its visit may have had its one return.
        message = f"After {len(turns)} turns in an ambiguous state, {task.name} is {task.row['state']}."
        require_invariant("own_commits", not task.is_completed and (is_returned_once or len(turns) == 3), message)
    elif change_name not in AMBIGUOUS_CHANGES or sends_signal:
        record_checkpoint(history, task)
    return task


def record_checkpoint(history, task):
    """Remember the files of the task's latest checkpoint, as a target for `restore_files`."""
    if task.directory.exists() and task.repairs_checkout:
        checkpoint = history.server.list_history(task.id, "checkpoints")[-1]
        task.checkpoint_files[checkpoint["id"]] = task.read_files()


def restore_files(history, task, checkpoint_id):
    files = task.checkpoint_files[checkpoint_id]
    if history.post_action(task, "restore", checkpoint_id=checkpoint_id) == 409:
        return
    previous_expected_files, task.expected_files = task.expected_files, task.written_files & files.keys()
    history.log_step(f"  (this removes {sorted(previous_expected_files - task.expected_files)})")
    history.finish_step()
    if task.directory.exists():
        difference = set(task.read_files().items()) ^ set(files.items())
        require_invariant("checkpoints", not difference, f"The restored files of {task.name} differ in {difference}.")


def approve_move(history, task):
    task.approved_files = set(task.expected_files)
    status = history.post_action(task, "approve", expected_revision=task.row["revision"])
    require_invariant("liveness", status == 200, f"The approval of {task.name} was refused.")


def request_merge(history, task, strategy=None, **options):
    """Return whether the landing was queued."""
    is_queued = history.post_action(task, "merge", strategy=strategy, **options) == 202
    task.is_merge_requested |= is_queued
    return is_queued


def choose_mergeable_task(history):
    """A root whose work has not landed. A new one is created if there is none."""
    task = choose_task(history, lambda task: not task.parent and task.row["merge_status"] not in ("empty", "merged"))
    return task if task and task.repairs_checkout else run_turn(history, add_root_task(history, "manual"))


def land_task(history, task):
    """Do what the task asks of a person until its work is on its base. The checkout must have no obstacle."""
    for _ in range(6):
        if open_children := [
            child for child in history.list_children(task) if child.is_active and not child.is_completed
        ]:
            for child in open_children:
                land_task(history, child)
        elif task.wait_kind == "approval":
            approve_move(history, task)
        elif task.is_completed and (task.parent or task.row["merge_status"] in ("merged", "empty")):
            return
        elif task.parent or not task.repairs_checkout or not request_merge(history, task):
            run_turn(history, task)
        history.finish_step()
    require_invariant("liveness", False, f"{task.name} does not land: {task.row['waiting_on']}")
