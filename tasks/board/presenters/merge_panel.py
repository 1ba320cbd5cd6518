"""The state of a task's landing, for the panel above its diff."""

from dataclasses import dataclass
from typing import get_args

from kandev.core.db.transactions import read_snapshot
from tasks.board.presenters.pull_requests import PullRequestView, are_all_ready, get_pull_request_views
from tasks.board.presenters.repositories import RepositoryRow, list_repository_rows
from tasks.models import MergeStatus, Run, Task, Worktree
from tasks.models.json_types import CheckResult
from workflows.engine.actions import MergeStrategy

_NO_WORK_STATUSES = (MergeStatus.EMPTY, MergeStatus.MERGED)


@dataclass(frozen=True)
class MergePanel:
    task: Task
    worktree: Worktree | None
    repositories: list[RepositoryRow]
    open_landing: Run | None
    preceding_landing_count: int
    last_push: Run | None
    pull_requests: list[PullRequestView]
    last_pull_request_run: Run | None
    failed_checks: list[CheckResult]  # Of the landing that `worktree.merge_error` describes.

    strategies = get_args(MergeStrategy)

    @property
    def has_branch(self) -> bool:
        return bool(self.worktree and self.worktree.branch)

    @property
    def is_merged(self) -> bool:
        return bool(self.worktree and self.worktree.merge_status == MergeStatus.MERGED)

    @property
    def is_partly_merged(self) -> bool:
        """A landing has failed after it moved the base in one of the repositories."""
        has_failed = bool(self.worktree and self.worktree.merge_error)
        return has_failed and any(row.merge_status == MergeStatus.MERGED for row in self.repositories)

    @property
    def has_open_pull_request(self) -> bool:
        return any(view.is_controlled for view in self.pull_requests)

    @property
    def are_pull_requests_ready(self) -> bool:
        return are_all_ready(self.pull_requests)

    @property
    def lacks_pull_request(self) -> bool:
        """Whether a repository that may have work has no open pull request."""
        covered_ids = {view.row.repository_id for view in self.pull_requests if view.is_controlled}
        unmerged_rows = (row for row in self.repositories if row.merge_status not in _NO_WORK_STATUSES)
        return not covered_ids or any(row.repository.id not in covered_ids for row in unmerged_rows)

    @property
    def prefers_pull_request(self) -> bool:
        """A repository by URL has no checkout to merge into."""
        return any(not row.repository.local_path for row in self.repositories)

    @property
    def default_strategy(self) -> str:
        return ", ".join(dict.fromkeys(row.repository.merge_strategy for row in self.repositories))

    @property
    def attached_directory(self) -> str:
        """The working directory of the task's agent, if that is attached."""
        session = self.task.primary_session
        return str(session.metadata["working_directory"]) if session and session.is_attached else ""


@read_snapshot()
def build_merge_panel(task: Task) -> MergePanel:
    worktree = Worktree.objects.get(id=task.worktree_id) if task.worktree_id else None
    last_landing = task.runs.filter(kind=Run.Kind.LAND).last()
    open_landing = last_landing if last_landing and not last_landing.ended_at else None
    has_failed = worktree and last_landing and last_landing.error and worktree.merge_error.endswith(last_landing.error)
    checks = last_landing.result.get("checks", ()) if last_landing and has_failed else ()
    return MergePanel(
        task=task,
        worktree=worktree,
        repositories=list_repository_rows(task),
        open_landing=open_landing,
        preceding_landing_count=_count_preceding_landings(task, open_landing) if open_landing else 0,
        last_push=task.runs.filter(kind=Run.Kind.PUSH).last(),
        pull_requests=get_pull_request_views([vars(task)])[task.id],
        last_pull_request_run=task.runs.filter(kind=Run.Kind.PULL_REQUEST).last(),
        failed_checks=[check for check in checks if not check["passed"]],
    )


def _count_preceding_landings(task: Task, landing: Run) -> int:
    """The open landings on one of the same base branches that have started, or were queued earlier."""
    statuses = (Run.Status.QUEUED, Run.Status.READY, Run.Status.RUNNING)
    other_landings = Run.objects.filter(kind=Run.Kind.LAND, status__in=statuses, task__workspace=task.workspace_id)
    return sum(
        not set(other.payload["queues"]).isdisjoint(landing.payload["queues"])
        for other in other_landings.exclude(id=landing.id)
        if other.status != Run.Status.QUEUED or other.created_at < landing.created_at
    )
