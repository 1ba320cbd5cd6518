"""Finding out what a task's work is now: after a turn, and before anything is checked or merged."""

from tasks.git import bases, publishing, snapshots, submodules
from tasks.git.bases import HEADS
from tasks.git.commands import is_ancestor, list_git_records, resolve_commit, run_git, write_refs
from tasks.git.git_directory import PUBLISHED_REF
from tasks.git.integration import contains_work, lacks_changes
from tasks.git.process import READ_TIMEOUT_SECONDS, limit_timeouts
from tasks.git.status import Status, describe_nested_repositories, read_status
from tasks.worktree_spec import BRANCH_PREFIX, CheckoutSpec


def capture_work(checkout: CheckoutSpec, *, is_thorough: bool = False) -> CheckoutSpec:
    """Take a snapshot, publish the branch, and return the checkout with its new state.

    If no ref has moved, this costs one `git status`, and a snapshot if files have changed. Only if `is_thorough` is it
    certain to notice a change to a base that git has packed.
    """
    status, previous = read_status(checkout.path, checkout.git_directory), checkout.state
    checkout = checkout.with_state(problem=status.problem)
    has_moved = (status.branch, status.head) != (checkout.branch, previous.head_commit) or not previous.snapshot_commit
    if has_moved or previous.problem or not publishing.is_known_synchronized(checkout, requires_base=is_thorough):
        return _capture_commits(checkout, status)
    if not status.changed_paths and not previous.is_dirty:
        return checkout
    return snapshots.take_snapshot(checkout, status, status.head)


def _capture_commits(checkout: CheckoutSpec, status: Status) -> CheckoutSpec:
    checkout, base_tip = bases.find_base_tip(checkout)
    if _is_landing_undone(checkout, base_tip):
        checkout = checkout.with_notice(f'"{checkout.state.base_name}" no longer has the work that was merged into it.')
        checkout = checkout.with_state(landed_commit="", is_landing_undone=True)
    publisher, base_ref = publishing.Publisher(checkout), checkout.state.base_ref
    head = publisher.own_refs.get(HEADS + checkout.branch) or checkout.state.head_commit
    if status.branch != checkout.branch and not status.operation:
        checkout, head = _adopt_head(checkout, status, head, base_tip)
    publisher.pin_head(checkout, head)
    if status.head not in ("", head) and not status.operation:  # Commits that were not adopted may be on no branch.
        publisher.keep_commit(checkout, status.head)
    if not checkout.state.problem:
        checkout, new_head = publisher.take_user_commits(checkout, head)
        if new_head != head:
            head, status = new_head, read_status(checkout.path, checkout.git_directory)
    remote_tip = publisher.user_refs.get(bases.get_tracking_ref(checkout), "")
    has_moved = head != checkout.state.head_commit  # Then the agent may have merged the base that it was last shown.
    shown_tip = publisher.user_refs.get(bases.get_pin(checkout.branch, "base"), "") if has_moved else ""
    base_commit = bases.advance_base_commit(checkout, checkout.repository, head, shown_tip, remote_tip, base_tip)
    if remote_tip and base_commit != checkout.state.base_commit:
        checkout = checkout.with_state(is_base_fetched=not is_ancestor(checkout.repository, base_commit, base_tip))
    publisher.move_pins(head=head, base=base_tip)
    if base_tip and base_ref.startswith(HEADS) and HEADS + status.branch != base_ref:
        publisher.set_own_ref(base_ref, base_tip)  # For the agent's `git merge` or `git rebase`.
    checkout = publisher.publish_branch(checkout, head)
    if not checkout.state.problem and (paths := _list_embedded_repositories(checkout, base_commit, head)):
        checkout = checkout.with_state(problem=describe_nested_repositories(paths))
    checkout = snapshots.take_snapshot(checkout, status, head).with_state(base_commit=base_commit)
    return checkout.with_state(
        is_on_base=bool(base_tip) and contains_work(checkout.repository, base_tip, checkout.state)
    )


def _is_landing_undone(checkout: CheckoutSpec, base_tip: str) -> bool:
    """A user who rebases the base also replaces the landing's commit, but keeps its changes."""
    repository, state = checkout.repository, checkout.state
    if not base_tip or state.landed_commit != state.head_commit or not state.landed_commit:
        return False
    commit = resolve_commit(repository, bases.get_landing_pin(checkout.branch, state.landed_commit))
    return bool(commit) and not is_ancestor(repository, commit, base_tip) and lacks_changes(repository, base_tip, state)


@limit_timeouts(READ_TIMEOUT_SECONDS)
def is_state_outdated(checkout: CheckoutSpec) -> bool:
    """Whether the user has committed to the task's branch, merged it, or undone its merge since the last capture."""
    state = checkout.state
    if state.problem or not state.tree or not state.base_ref or bases.is_task_branch(state.base_ref):
        return False
    user_head = resolve_commit(checkout.repository, HEADS + checkout.branch)
    if user_head not in ("", state.head_commit) and user_head != resolve_commit(checkout.git_directory, PUBLISHED_REF):
        return True
    if state.head_commit == state.base_commit or not (base_tip := resolve_commit(checkout.repository, state.base_ref)):
        return False
    if state.landed_commit == state.head_commit:
        return _is_landing_undone(checkout, base_tip)
    return state.is_on_base != contains_work(checkout.repository, base_tip, state)


def _adopt_head(checkout: CheckoutSpec, status: Status, branch_head: str, base_tip: str) -> tuple[CheckoutSpec, str]:
    """HEAD is on another branch, or detached. It becomes the task's branch only if it adds the task's own commits."""
    if status.head and is_ancestor(checkout.path, branch_head, status.head):
        publishing.transfer_commit(checkout, status.head)
        added = ("rev-list", "--count", status.head, "--not", branch_head, *filter(None, [base_tip]))
        others = (f"--exclude={BRANCH_PREFIX}*", "--branches", "--remotes")
        if run_git(checkout.repository, *added) == run_git(checkout.repository, *added, *others):
            write_refs(checkout.git_directory, {HEADS + checkout.branch: status.head})
            run_git(checkout.path, "symbolic-ref", "HEAD", HEADS + checkout.branch)
            status.branch = checkout.branch
            return checkout, status.head
    location = f"the branch {status.branch}" if status.branch else "a detached HEAD"
    problem = (
        f"The checkout is on {location}, which does not just add this task's commits to {checkout.branch}. "
        f"Put all the work on {checkout.branch}, and switch to it."
    )
    return checkout.with_state(problem=checkout.state.problem or problem), branch_head


def _list_embedded_repositories(checkout: CheckoutSpec, base_commit: str, head: str) -> list[str]:
    """`git add` records a nested repository as a link to a commit that no other clone can get."""
    if base_commit == head:
        return []
    records = list_git_records(
        checkout.repository, "diff-tree", "-r", "--diff-filter=AT", "--no-renames", "-z", base_commit, head
    )
    paths = [path for modes, path in zip(records[::2], records[1::2], strict=True) if modes.split()[1] == "160000"]
    return sorted(set(paths) - set(submodules.list_submodules(checkout.path).values())) if paths else []
