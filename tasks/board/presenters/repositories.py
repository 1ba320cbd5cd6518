"""A task's repositories, each with its branch, its base and its merge status."""

from dataclasses import dataclass

from django.conf import settings

from tasks.models import Checkout, MergeStatus, Task
from tasks.queries.checkout_rows import is_push_behind
from tasks.queries.display_status import DisplayStatus, get_merge_display_status
from tasks.queries.worktrees import get_checkout_state
from tasks.worktree_spec import get_worktree_root
from workflows.models import Repository


@dataclass(frozen=True)
class RepositoryRow:
    repository: Repository
    requested_base: str  # The task's `base_branch`. Empty for the default.
    base: str  # The resolved base if there is one, else `requested_base`.
    branch: str = ""
    merge_status: str = MergeStatus.EMPTY
    path: str = ""  # On the task's host, so only for staff. Empty if the files are not there, or on another host.
    pushed_commit: str = ""
    is_push_behind: bool = False

    @property
    def merge_display_status(self) -> DisplayStatus | None:
        return get_merge_display_status(self.merge_status)


def list_repository_rows(task: Task) -> list[RepositoryRow]:
    checkouts = Checkout.objects.filter(worktree=task.worktree_id).select_related("worktree")
    checkouts_by_repository = {checkout.repository_id: checkout for checkout in checkouts} if task.worktree_id else {}
    rows = []
    for link in task.repository_links.select_related("repository"):
        if checkout := checkouts_by_repository.get(link.repository_id):
            base = get_checkout_state(checkout).base_name or link.base_branch
            worktree = checkout.worktree
            is_local = worktree.is_prepared and worktree.host == settings.KANDEV_HOST
            path = str(get_worktree_root() / worktree.path / checkout.subdirectory) if is_local else ""
            row = RepositoryRow(
                link.repository,
                link.base_branch,
                base,
                branch=worktree.branch,
                path=path,
                merge_status=checkout.merge_status,
                pushed_commit=checkout.pushed_commit,
                is_push_behind=is_push_behind(checkout.pushed_commit, checkout.state),
            )
            rows.append(row)
        else:
            rows.append(RepositoryRow(link.repository, link.base_branch, link.base_branch))
    return rows
