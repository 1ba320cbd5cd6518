"""What a pull request needs from the repository: its template, the lines of a comment, and what its merge landed."""

import re
from pathlib import Path

from tasks.git import bases, pushing
from tasks.git.commands import is_ancestor, resolve_commit, try_git
from tasks.git.integration import has_changes
from tasks.worktree_spec import CheckoutSpec

MAX_FILE_BYTES = 10 * 2**20
_TEMPLATE_DIRECTORIES = (".github/", ".gitea/", ".gitlab/merge_request_templates/", ".", "docs/")
_TEMPLATE_PATH = re.compile(
    r"(.*/)?pull_request_template(\.md|\.txt)?|\.gitlab/merge_request_templates/default\.md", re.I
)
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def read_committed_file(repository: Path, commit: str, path: str) -> str | None:
    """None if `repository` lacks the file, or if it is over `MAX_FILE_BYTES`. Both arguments may be a code host's."""
    if not _COMMIT.fullmatch(commit) or "\0" in path:
        return None
    size = try_git(repository, "cat-file", "-s", f"{commit}:{path}").stdout.strip()
    if not size or int(size) > MAX_FILE_BYTES:
        return None
    result = try_git(repository, "cat-file", "blob", f"{commit}:{path}")
    return None if result.returncode else result.stdout


def read_template(checkout: CheckoutSpec) -> str:
    """The base's, so that the task's own work cannot choose it. Empty if there is none."""
    repository, commit = checkout.repository, checkout.state.base_commit
    for directory in _TEMPLATE_DIRECTORIES:
        paths = try_git(repository, "ls-tree", "--name-only", "-z", commit, "--", directory).stdout.split("\0")
        for path in filter(_TEMPLATE_PATH.fullmatch, paths):
            if template := read_committed_file(repository, commit, path):
                return template.removeprefix("\ufeff").replace("\r\n", "\n")
    return ""


def find_base_tip_with_work(checkout: CheckoutSpec) -> str:
    """Fetch the base, and return its tip if that has the task's changes already. Otherwise return an empty string."""
    pushing.fetch_base(checkout)
    tip = resolve_commit(checkout.repository, bases.get_tracking_ref(checkout))
    return tip if tip and has_changes(checkout.repository, tip, checkout.state) else ""


def find_landed_commit(checkout: CheckoutSpec, merged_head: str) -> str:
    """The task's newest commit that a merge of `merged_head` has landed.

    Others may have pushed commits that the task never took, and the task may have pushed more after the merge.
    """
    repository, head = checkout.repository, checkout.state.head_commit
    if not _COMMIT.fullmatch(merged_head) or not resolve_commit(repository, merged_head):
        return checkout.pushed_commit
    landed_commits = (commit for commit in (head, checkout.pushed_commit) if commit)
    return next((commit for commit in landed_commits if is_ancestor(repository, commit, merged_head)), merged_head)
