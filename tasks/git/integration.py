"""Combining commits in the user's repository. No ref or file changes, so a conflict or a crash needs no rollback."""

from contextlib import suppress
from pathlib import Path

from kandev.core.text import sanitize_text
from tasks.git.commands import (
    GitError,
    create_internal_commit,
    format_paths,
    get_identity_variables,
    is_ancestor,
    resolve_tree,
    run_git,
    try_git,
)
from tasks.worktree_spec import CheckoutState

MAX_REPLAYED_COMMITS = 200  # More are squashed.


class MergeConflictError(GitError):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(f"There are conflicts in {format_paths(paths)}.")
        self.paths = [sanitize_text(path) for path in paths]


def _merge_trees(repository: Path, ours: str, theirs: str, base: str = "") -> str:
    """`base` overrides the merge base. Git 2.39 has no option for that, so both sides are made children of it."""
    if base:
        ours, theirs = (create_internal_commit(repository, f"{side}^{{tree}}", base, side) for side in (ours, theirs))
    result = try_git(repository, "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    tree, *conflicts = result.stdout.rstrip("\0").split("\0")
    if result.returncode == 1 and tree:
        raise MergeConflictError(list(dict.fromkeys(conflicts)) or ["(the directory structure)"])
    if result.returncode:
        raise GitError(f"git merge-tree failed: {sanitize_text(result.stderr.strip()[-1000:])}")
    return tree


def _create_commit(repository: Path, tree: str, parents: list[str], message: str, **variables: str) -> str:
    parent_options = [argument for parent in parents for argument in ("-p", parent)]
    variables = get_identity_variables(repository) | variables
    return run_git(repository, "commit-tree", tree, *parent_options, stdin=message.rstrip() + "\n", **variables)  # type: ignore[arg-type]


def merge_commits(repository: Path, ours: str, theirs: str, message: str, base: str = "") -> str:
    """A commit that has both as ancestors. `base` overrides the merge base."""
    if is_ancestor(repository, theirs, ours):
        return ours
    if not base and is_ancestor(repository, ours, theirs):
        return theirs
    return _create_commit(repository, _merge_trees(repository, ours, theirs, base), [ours, theirs], message)


def reverts_landed_work(repository: Path, work: CheckoutState) -> bool:
    """Whether the work was reset or restored to a commit from before its last landing."""
    is_after_landing = work.base_commit == work.landed_commit != work.head_commit
    return is_after_landing and is_ancestor(repository, work.head_commit, work.base_commit)


def contains_work(repository: Path, commit: str, work: CheckoutState) -> bool:
    return is_ancestor(repository, work.head_commit, commit) and not reverts_landed_work(repository, work)


def lacks_changes(repository: Path, commit: str, work: CheckoutState) -> bool:
    """Whether the work applies to `commit` without a conflict, and changes its files."""
    return _changes_files(repository, commit, work) is True


def has_changes(repository: Path, commit: str, work: CheckoutState) -> bool:
    """Whether the work applies to `commit` without a conflict, and changes none of its files."""
    return _changes_files(repository, commit, work) is False


def _changes_files(repository: Path, commit: str, work: CheckoutState) -> bool | None:
    """None if the work conflicts with `commit`."""
    with suppress(MergeConflictError):
        return _merge_trees(repository, commit, work.head_commit, work.base_commit) != resolve_tree(repository, commit)
    return None


def integrate_work(repository: Path, target: str, work: CheckoutState, strategy: str, message: str) -> str:
    """A descendant of `target` that has the task's own commits, and no other commit of its history.

    If `target` lacks `work.base_commit`, the base was rewritten or the task started elsewhere. A merge would then
    bring in commits that are not the task's, so its commits are replayed instead.
    """
    base, head = work.base_commit, work.head_commit
    if head == base or contains_work(repository, target, work):
        return target
    can_merge = is_ancestor(repository, base, target) and is_ancestor(repository, base, head)
    if can_merge and strategy == "merge" and is_ancestor(repository, target, head):
        return head
    tree = _merge_trees(repository, target, head, "" if can_merge else base)
    if tree == resolve_tree(repository, target):
        return target
    if can_merge and strategy == "merge":
        return _create_commit(repository, tree, [target, head], message)
    commit = _replay_commits(repository, target, base, head) if strategy != "squash" else ""
    if commit and resolve_tree(repository, commit) == tree:  # Replaying loses what a merge commit had resolved.
        return commit
    return _create_commit(repository, tree, [target], message)


def _replay_commits(repository: Path, target: str, base: str, head: str) -> str:
    """Like `git rebase --onto target base head`. Return an empty string if one of the commits conflicts."""
    lines = run_git(
        repository, "rev-list", "--reverse", "--topo-order", "--no-merges", "--parents", head, f"^{base}", f"^{target}"
    )
    commits = [line.split() for line in lines.splitlines()]
    if len(commits) > MAX_REPLAYED_COMMITS or not all(len(commit) == 2 for commit in commits):
        return ""
    for commit, parent in commits:
        if parent == target:
            target = commit
            continue
        try:
            tree = _merge_trees(repository, target, commit, parent)
        except MergeConflictError:
            return ""
        fields = run_git(
            repository, "show", "--no-patch", "--no-show-signature", "--format=%an%x00%ae%x00%aI%x00%B", commit
        )
        name, email, date, message = fields.split("\0", 3)
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": date}
        target = _create_commit(repository, tree, [target], message, **author)
    return target
