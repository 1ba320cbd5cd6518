"""A task's base: choosing it once, finding its tip later, and following the commit that the work starts from."""

import math
import re
import shlex
from pathlib import Path

from tasks.git import remotes, transfer
from tasks.git.commands import (
    GitError,
    find_merge_base,
    is_ancestor,
    read_refs,
    resolve_commit,
    run_git,
    try_git,
    write_refs,
)
from tasks.worktree_spec import BRANCH_PREFIX, CheckoutSpec, format_base

FETCH_TIMEOUT_SECONDS = 60
HEADS = "refs/heads/"
_REFLOG_ENTRY = re.compile(r"^\S*@\{(\d+)\} (.*)", re.MULTILINE)
_SWITCH_MESSAGE = re.compile(r"checkout: moving from (\S+) to ")


def get_pin(branch: str, name: str) -> str:
    """A ref in the user's repository that keeps `git gc` from deleting a commit which the task on `branch` uses."""
    return f"refs/kandev/{branch.removeprefix(BRANCH_PREFIX)}/{name}"


def get_landing_pin(branch: str, head: str) -> str:
    """It points at the commit to which the landing of `head` has moved the base, or is about to."""
    return get_pin(branch, f"landed/{head}")


def is_task_branch(ref: str) -> bool:
    return ref.startswith(HEADS + BRANCH_PREFIX)


def resolve_base(checkout: CheckoutSpec) -> CheckoutSpec:
    """Set `base_ref` from the first of `base_candidates` that exists, and `base_commit` unless the work has one."""
    for candidate in checkout.base_candidates or ("",):
        name = candidate or checkout.default_branch or _find_starting_branch(checkout)
        checkout, base_ref, commit, is_fetched = _resolve_candidate(checkout, name)
        if commit:
            if checkout.state.base_commit:  # The user has changed the base. The task's own commits stay the same.
                return checkout.with_state(base_ref=base_ref, is_base_fetched=False, is_on_base=False, landed_commit="")
            return checkout.with_state(base_ref=base_ref, base_commit=commit, is_base_fetched=is_fetched)
    run_git(checkout.repository, "rev-parse", "--git-dir")  # Its error is more exact if the repository is gone.
    raise GitError(
        f'The repository {checkout.clone_url or checkout.repository} has no commit on "{name}". '
        "Create that branch, or change the task's base_branch or the repository's default_branch."
    )


def _find_starting_branch(checkout: CheckoutSpec) -> str:
    """The user's HEAD. Release 0.1 recorded only the base's commit, and the user may have switched branches since."""
    repository, state = checkout.repository, checkout.state
    if not state.base_commit or state.tree:
        return "HEAD"
    start_time = min((time for time, _ in _read_reflog(repository, HEADS + checkout.branch)), default=math.inf)
    later_entries = (message for time, message in _read_reflog(repository, "HEAD") if time >= start_time)
    departed_refs = [HEADS + match[1] for match in map(_SWITCH_MESSAGE.match, later_entries) if match]
    other_refs = (ref for ref in read_refs(repository, HEADS) if not is_task_branch(ref))
    refs = (*departed_refs, "HEAD", *other_refs)
    return next((ref for ref in refs if is_ancestor(repository, state.base_commit, ref)), "HEAD")


def _read_reflog(repository: Path, ref: str) -> list[tuple[int, str]]:
    """The time and the message of each entry, oldest first."""
    output = try_git(repository, "log", "--walk-reflogs", "--date=unix", "--format=%gd %gs", ref, "--").stdout
    return [(int(time), message) for time, message in reversed(_REFLOG_ENTRY.findall(output))]


def _resolve_candidate(checkout: CheckoutSpec, name: str) -> tuple[CheckoutSpec, str, str, bool]:
    """Return the checkout with any notice, the base's ref, its commit, and whether that came from the remote."""
    repository = checkout.repository
    if name.startswith(BRANCH_PREFIX) and (commit := _resolve_task_branch(checkout, name)):
        return checkout, HEADS + name, commit, False
    if name == "HEAD":
        name = try_git(repository, "symbolic-ref", "--quiet", "HEAD").stdout.strip() or resolve_commit(repository, name)
    remote_names = run_git(repository, "remote").split()
    remote, branch = checkout.remote, name.removeprefix(HEADS)
    local_commit = resolve_commit(repository, HEADS + branch)
    named_remote = next((other for other in remote_names if name.startswith(f"{other}/") and not local_commit), None)
    if named_remote:
        remote, branch = named_remote, name.removeprefix(f"{named_remote}/")
    elif not local_commit and (commit := resolve_commit(repository, name)):  # A tag or a commit.
        return (
            checkout,
            try_git(repository, "rev-parse", "--symbolic-full-name", name).stdout.strip() or commit,
            commit,
            False,
        )
    fetches = checkout.fetch_before_start and not checkout.clone_url  # `clones.update_clone` fetches a clone.
    if remote not in remote_names or (local_commit and not fetches):
        return checkout, HEADS + branch, local_commit, False
    tracking_ref = f"refs/remotes/{remote}/{branch}"
    error = _fetch_branch(checkout, remote, branch) if fetches else ""
    remote_commit = resolve_commit(repository, tracking_ref)
    if error and remote_commit:
        checkout = checkout.with_notice(f"Could not fetch {remote}/{branch}, so the base may be out of date. {error}")
    if local_commit and not (remote_commit and is_ancestor(repository, local_commit, remote_commit)):
        return checkout, HEADS + branch, local_commit, False
    return checkout, HEADS + branch, remote_commit, remote_commit != local_commit


def _resolve_task_branch(checkout: CheckoutSpec, branch: str) -> str:
    """A parent that is in the middle of a turn has commits which are not in the user's repository yet."""
    parent_directory = checkout.parent_git_directory
    head = find_task_head(checkout, branch)
    commit = resolve_commit(parent_directory, HEADS + branch) if parent_directory and parent_directory.is_dir() else ""
    if parent_directory and commit not in ("", head):
        transfer.copy_own_commit(checkout.repository, parent_directory, commit, [head] if head else [])
        write_refs(checkout.repository, {get_pin(checkout.branch, "base"): commit})
    return commit or head


def find_task_head(checkout: CheckoutSpec, branch: str) -> str:
    refs = read_refs(checkout.repository, get_pin(branch, "head"), HEADS + branch)
    return refs.get(get_pin(branch, "head")) or refs.get(HEADS + branch, "")


def _fetch_branch(checkout: CheckoutSpec, remote: str, branch: str) -> str:
    """Return the error, if any. A remote that cannot be reached must not stop a task."""
    try:
        if source := remotes.find_remote(checkout.repository, remote):
            remotes.fetch_branch(checkout, source, branch, f"refs/remotes/{remote}/{branch}", FETCH_TIMEOUT_SECONDS)
    except GitError as error:
        return error.message
    return ""


def get_tracking_ref(checkout: CheckoutSpec) -> str:
    return f"refs/remotes/{checkout.remote}/{checkout.state.base_ref.removeprefix(HEADS)}"


def fetch_base_tip(checkout: CheckoutSpec) -> tuple[CheckoutSpec, str]:
    """Like `require_base_tip`, but the remote's commit if that is ahead, as for a task that starts now."""
    checkout, tip = require_base_tip(checkout)
    if is_task_branch(checkout.state.base_ref) or not checkout.state.base_ref.startswith(HEADS):
        return checkout, tip
    checkout, _, commit, _ = _resolve_candidate(checkout, checkout.state.base_ref)
    return checkout, commit or tip


def find_base_tip(checkout: CheckoutSpec) -> tuple[CheckoutSpec, str]:
    """The current commit of the base, or an empty string if it is gone. A renamed base branch is followed."""
    base_ref = checkout.state.base_ref
    if is_task_branch(base_ref):
        return checkout, find_task_head(checkout, base_ref.removeprefix(HEADS))
    if tip := resolve_commit(checkout.repository, base_ref):
        return checkout, tip
    if new_ref := _find_renamed_branch(checkout):
        text = f'The base branch "{format_base(base_ref)}" is now named "{format_base(new_ref)}".'
        return checkout.with_notice(text).with_state(base_ref=new_ref), resolve_commit(checkout.repository, new_ref)
    return checkout, ""


def _find_renamed_branch(checkout: CheckoutSpec) -> str:
    """A rename is in the new branch's reflog. A bare repository has none, so a new `default_branch` counts too."""
    repository, state = checkout.repository, checkout.state
    pattern = f"--grep-reflog=renamed {state.base_ref} to "
    entries = try_git(
        repository, "log", "--walk-reflogs", "--fixed-strings", pattern, "--format=%gD", "--branches"
    ).stdout
    if entries:
        return HEADS + entries.partition("@{")[0].removeprefix(HEADS)
    default_ref = HEADS + checkout.default_branch
    uses_default = checkout.default_branch and not any(checkout.base_candidates) and not state.is_base_fetched
    return default_ref if uses_default and is_ancestor(repository, state.base_commit, default_ref) else ""


def require_base_tip(checkout: CheckoutSpec) -> tuple[CheckoutSpec, str]:
    checkout, tip = find_base_tip(checkout)
    if not tip and checkout.state.is_base_fetched:  # The branch has only ever existed on the remote.
        return checkout, checkout.state.base_commit
    if not tip:
        name = shlex.quote(format_base(checkout.state.base_ref))
        location = checkout.clone_url or checkout.repository
        raise GitError(f"The base {name} no longer exists in {location}. Change the task's base_branch.")
    return checkout, tip


def advance_base_commit(checkout: CheckoutSpec, directory: Path, head: str, *base_tips: str) -> str:
    """The commit from which the work up to `head` starts. It moves when the task merges or rebases onto its base."""
    state = checkout.state
    base_commit, has_moved = state.base_commit, state.head_commit not in ("", head)
    landed_commit = state.landed_commit
    if landed_commit not in ("", head) and is_ancestor(directory, base_commit, landed_commit):
        base_commit = landed_commit  # Even if `head` lacks it: the work then removes some of what has landed.
    for tip in dict.fromkeys(filter(None, base_tips)):
        merge_base = find_merge_base(directory, head, tip)
        # If the base has come to contain an unchanged head, the work was merged, and its diff must stay as it was.
        if merge_base in ("", base_commit) or (merge_base == head and not has_moved):
            continue
        if base_commit == landed_commit and is_ancestor(directory, merge_base, landed_commit):
            continue
        if is_ancestor(directory, base_commit, merge_base) or not is_ancestor(directory, base_commit, head):
            base_commit = merge_base
    return base_commit
