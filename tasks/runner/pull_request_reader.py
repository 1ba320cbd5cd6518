"""Reading one pull request for the poller: its snapshot, its new logs, its comments' lines and its base's checks."""

from dataclasses import asdict
from functools import cache
from pathlib import Path

from tasks.excerpts import create_excerpt, split_lines
from tasks.git.pull_requests import read_committed_file
from tasks.integrations.code_hosts import base as hosts
from tasks.lifecycle.dispatch.pull_request_comments import clean_name
from tasks.lifecycle.dispatch.pull_request_snapshots import Observation
from tasks.models import Comment, PullRequest
from tasks.runner.pull_request_text import parse_reply_id
from tasks.worktree_spec import get_repository_path
from workflows.models import Repository

MAX_LOGS_PER_SNAPSHOT = 20


def load_comment_context(pull_request: PullRequest) -> tuple[set[str], Path | None]:
    """The host's ids of the comments that are stored already, and the repository in which to read the others' lines."""
    prefix = pull_request.comment_id_prefix
    rows = Comment.objects.filter(task=pull_request.task_id, external_id__startswith=prefix)
    repository = Repository.objects.filter(id=pull_request.repository_id).first()
    path = get_repository_path(repository.id, repository.local_path) if repository else None
    return {external_id.removeprefix(prefix) for external_id in rows.values_list("external_id", flat=True)}, path


class PullRequestReader:
    """For one poll, in which it reads each base's checks once. Its methods block."""

    def __init__(self, client: hosts.CodeHost) -> None:
        self._client, self._list_base_checks = client, cache(client.list_checks)

    def is_stale(self, row: PullRequest, fingerprint: str) -> bool:
        """Neither a fix on the base nor the end of a test for conflicts has to change the fingerprint."""
        if fingerprint != row.fingerprint or (row.is_open and not row.is_draft and row.has_conflict is None):
            return True
        names = _get_inherited_failure_names(row) if row.is_open else set()
        return bool(names) and not names <= self._find_base_failure_names(row, row.base_branch)

    def read_observation(
        self, row: PullRequest, fingerprint: str, known_comment_ids: set[str], repository: Path | None
    ) -> Observation:
        snapshot = self._client.get_snapshot(row.repository_path, row.number)
        values, comments = snapshot.pull_request, list(filter(_is_feedback, snapshot.comments))
        is_fixable = row.is_own and values.state == hosts.PullRequestState.OPEN
        failures = [check for check in snapshot.checks if is_fixable and check.status == hosts.CheckStatus.FAILED]
        base_names = self._find_base_failure_names(row, values.base_branch) if failures else set()
        own_failures = [check for check in failures if clean_name(check.name) not in base_names][:MAX_LOGS_PER_SNAPSHOT]
        unread_failures = (check for check in own_failures if check.id not in row.failure_logs)
        new_comments = (comment for comment in comments if comment.id not in known_comment_ids)
        return Observation(
            fingerprint=fingerprint,
            snapshot=snapshot,
            comments=comments,
            excerpts={comment.id: _read_excerpt(repository, comment) for comment in new_comments},
            logs={check.id: _read_log(self._client, row, check) for check in unread_failures},
            base_failure_names=base_names,
        )

    def _find_base_failure_names(self, row: PullRequest, base_branch: str) -> set[str]:
        """A check that has failed on the base counts until it passes there, not only until its next run starts."""
        checks = self._list_base_checks(row.repository_path, base_branch)
        failed_names = {clean_name(check.name) for check in checks if check.status == hosts.CheckStatus.FAILED}
        passed_names = {clean_name(check.name) for check in checks if check.status == hosts.CheckStatus.PASSED}
        return failed_names | (_get_inherited_failure_names(row) - passed_names)


def _get_inherited_failure_names(row: PullRequest) -> set[str]:
    return {check["name"] for check in row.failed_checks if check["fails_on_base"]}


def _is_feedback(comment: hosts.Comment) -> bool:
    """A bot's general comments are status reports, which each push repeats."""
    is_report = comment.is_bot and comment.kind == hosts.CommentKind.GENERAL
    return comment.has_write_access and not is_report and not parse_reply_id(comment.body)


def _read_log(client: hosts.CodeHost, row: PullRequest, check: hosts.Check) -> str:
    try:
        return client.get_log_tail(row.repository_path, check.id)
    except (hosts.ForbiddenError, hosts.NotFoundError) as error:  # The token may lack the scope for logs alone.
        return f"(The log could not be read. {error})"


def _read_excerpt(repository: Path | None, comment: hosts.Comment) -> dict[str, object]:
    """From the commented commit or, if that is not here, from the hunk, which ends at the comment's last line."""
    if not (comment.path and comment.start_line and comment.end_line):
        return {}
    is_readable = repository and repository.is_dir() and comment.side != hosts.DiffSide.OLD
    text = read_committed_file(repository, comment.commit or "", comment.path) if repository and is_readable else None
    if len(lines := split_lines(text or "")) >= comment.end_line:
        return asdict(create_excerpt(lines, comment.start_line, comment.end_line))
    prefixes = (" ", "-" if comment.side == hosts.DiffSide.OLD else "+")
    lines = [line[1:] for line in split_lines(comment.diff_hunk) if line.startswith(prefixes)]
    first_line = max(1, len(lines) - (comment.end_line - comment.start_line))
    return asdict(create_excerpt(lines, first_line, len(lines))) if lines else {}
