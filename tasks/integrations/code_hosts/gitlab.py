"""GitLab's REST API, through python-gitlab. Repeated reads are conditional requests."""

import contextlib
import functools
import re
from collections.abc import Collection
from typing import Any, override

import gitlab
from gitlab.v4.objects import Project, ProjectMergeRequest

from tasks.integrations.code_hosts import gitlab_notes
from tasks.integrations.code_hosts.base import (
    LOG_TAIL_BYTES,
    AuthenticationError,
    BranchProtectionError,
    Check,
    CheckStatus,
    CodeHostError,
    ForbiddenError,
    HeadMovedError,
    MergeConflictError,
    MergeStrategy,
    NotFoundError,
    PullRequest,
    PullRequestKey,
    PullRequestState,
    RejectedError,
    Repository,
    Snapshot,
    UnavailableError,
    User,
    compute_fingerprint,
)
from tasks.integrations.code_hosts.gitlab_notes import escape_quick_actions, unescape_quick_actions
from tasks.integrations.code_hosts.http_host import (
    MAX_PAGE_COUNT,
    HttpCodeHost,
    Json,
    collect_fingerprints,
    convert_parse_errors,
    filter_web_url,
    is_same_repository,
    quote_segment,
    select_pull_request,
)
from tasks.integrations.code_hosts.transport import USER_AGENT
from tasks.integrations.code_hosts.webhooks import parse_gitlab_webhook

PAGE_SIZE = 100
DEVELOPER_ACCESS_LEVEL = 30
_DRAFT_PREFIX = re.compile(r"^(\[draft\]|\(draft\)|draft:)\s*", re.IGNORECASE)
_STATES = {"merged": PullRequestState.MERGED, "closed": PullRequestState.CLOSED}  # `locked` is open during a merge.
_CHECK_STATUSES = {
    "success": CheckStatus.PASSED,
    "failed": CheckStatus.FAILED,
    "canceled": CheckStatus.FAILED,
    "skipped": CheckStatus.SKIPPED,
}
_UNDETERMINED_STATUSES = ("checking", "unchecked", "preparing", "cannot_be_merged_recheck")
# By `detailed_merge_status`. Every other value names a rule of the project.
_MERGE_ERROR_TYPES: dict[str, type[CodeHostError]] = {
    **dict.fromkeys((*_UNDETERMINED_STATUSES, "approvals_syncing"), UnavailableError),
    **dict.fromkeys(("conflict", "need_rebase"), MergeConflictError),
    **dict.fromkeys(("mergeable", "not_open", "draft_status", "commits_status"), RejectedError),
}


@convert_parse_errors(gitlab.GitlabError)
class GitLabHost(HttpCodeHost):
    parse_webhook = staticmethod(parse_gitlab_webhook)

    def __init__(self, url: str, token: str) -> None:
        super().__init__(f"{url}/api/v4", token)
        # Behind a proxy, paging links may name GitLab's internal address. `keep_base_url` replaces it.
        self._client = gitlab.Gitlab(url, session=self._session, user_agent=USER_AGENT, keep_base_url=True)
        self._is_bot = functools.lru_cache(maxsize=1024)(self._query_is_bot)
        self._get_project_data = functools.lru_cache(maxsize=256)(lambda key: self._get(f"/projects/{key}"))

    @override
    def get_user(self) -> User:
        return User(login=self._get("/user")["username"], git_username="oauth2")

    @override
    def get_repository(self, repository: str) -> Repository:
        data = self._get(_get_path(repository))
        return Repository(
            full_name=data["path_with_namespace"],
            url=data["web_url"],
            clone_url=data["http_url_to_repo"],
            default_branch=data["default_branch"],
            # `permissions` omits the access that is shared with a group.
            can_push=self._has_write_access(repository, self._get("/user")["id"]),
            parent_full_name=(data.get("forked_from_project") or {}).get("path_with_namespace"),
        )

    @override
    def find_pull_request(self, repository: str, *, head_repository: str, head_branch: str) -> PullRequest | None:
        items = self._list(f"{_get_path(repository)}/merge_requests", source_branch=head_branch, state="all")
        pull_requests = (self._parse_pull_request(repository, item) for item in items)
        match = select_pull_request(
            item for item in pull_requests if is_same_repository(item.head_repository, head_repository)
        )
        return match and self.get_pull_request(repository, match.number)  # A list omits the base commit.

    @override
    def create_pull_request(
        self,
        repository: str,
        *,
        head_repository: str,
        head_branch: str,
        base_branch: str,
        title: str,
        body: str,
        is_draft: bool = False,
    ) -> PullRequest:
        fields = {
            "source_branch": head_branch,
            "target_branch": base_branch,
            "target_project_id": self._get(_get_path(repository))["id"],  # A fork's default is its parent.
            "title": f"Draft: {title}" if is_draft else title,
            "description": escape_quick_actions(body),
        }
        merge_request = self._get_project(head_repository).mergerequests.create(fields)
        return self._parse_pull_request(repository, merge_request.attributes)

    @override
    def update_pull_request(self, repository: str, number: int, *, title: str, body: str) -> None:
        is_draft = self._get(_get_path(repository, number))["draft"]
        fields = {"title": f"Draft: {title}" if is_draft else title, "description": escape_quick_actions(body)}
        self._get_project(repository).mergerequests.update(number, fields)

    @override
    def close_pull_request(self, repository: str, number: int) -> None:
        self._get_project(repository).mergerequests.update(number, {"state_event": "close"})

    @override
    def get_pull_request(self, repository: str, number: int) -> PullRequest:
        return self._parse_pull_request(repository, self._get(_get_path(repository, number)))

    @override
    def get_snapshot(self, repository: str, number: int) -> Snapshot:
        path = _get_path(repository, number)
        data, checks, discussions = self._read_state(repository, number)
        approvals, reviewers = self._get(f"{path}/approvals"), self._list(f"{path}/reviewers")
        has_write_access = functools.cache(functools.partial(self._has_write_access, repository))
        return Snapshot(
            pull_request=self._parse_pull_request(repository, data),
            checks=checks,
            reviews=gitlab_notes.parse_reviews(approvals, reviewers, discussions, has_write_access),
            has_required_reviews=not approvals.get("approvals_left"),  # The Community Edition requires none.
            comments=gitlab_notes.parse_comments(discussions, data["web_url"], has_write_access, self._is_bot),
        )

    @override
    def get_fingerprints(self, keys: Collection[PullRequestKey]) -> dict[PullRequestKey, str]:
        """Each review adds a system note to the discussions. A list of merge requests omits jobs and threads."""
        return collect_fingerprints(keys, lambda *key: compute_fingerprint(self._read_state(*key)))

    @override
    def list_checks(self, repository: str, ref: str) -> tuple[Check, ...]:
        commit = self._get(f"{_get_path(repository)}/repository/commits/{quote_segment(ref)}")
        return _parse_checks(self._list_statuses(commit["project_id"], commit["id"]))

    @override
    def get_log_tail(self, repository: str, check_id: str, max_bytes: int = LOG_TAIL_BYTES) -> str:
        project_id, job_id = map(int, check_id.split(":"))  # A fork's pipeline belongs to the fork.
        return self._download_log_tail(f"/projects/{project_id}/jobs/{job_id}/trace", max_bytes)

    @override
    def post_comment(self, repository: str, number: int, body: str) -> None:
        self._get_merge_request(repository, number).notes.create({"body": escape_quick_actions(body)})

    @override
    def reply_to_thread(self, repository: str, number: int, thread_id: str, body: str) -> None:
        merge_request, fields = self._get_merge_request(repository, number), {"body": escape_quick_actions(body)}
        discussion = merge_request.discussions.get(thread_id)
        if discussion.individual_note:  # A reply would turn it into an unresolved thread, which can block the merge.
            merge_request.notes.create({**fields, "internal": discussion.attributes["notes"][0].get("internal", False)})
        else:
            discussion.notes.create(fields)

    @override
    def _request_merge(self, repository: str, number: int, head_commit: str, strategy: MergeStrategy) -> str:
        if strategy == MergeStrategy.REBASE and self._get(_get_path(repository))["merge_method"] != "ff":
            raise RejectedError(f"The strategy rebase requires the fast-forward merge method in {repository}")
        try:
            data = self._get_merge_request(repository, number).merge(
                sha=head_commit, squash=strategy == MergeStrategy.SQUASH
            )
        except AuthenticationError:  # GitLab's status for a user who may not merge. An expired token raises again.
            self.get_user()
            raise BranchProtectionError(
                f"The token's user may not merge into the base of {repository}!{number}"
            ) from None
        except RejectedError as error:
            if error.status_code == 409:
                raise HeadMovedError(error.cause) from None
            status = self._get(_get_path(repository, number))["detailed_merge_status"]
            raise _MERGE_ERROR_TYPES.get(status, BranchProtectionError)(f"{error.cause} ({status})") from None
        if merge_commit := _get_merge_commit(data):
            return merge_commit
        raise UnavailableError(f"GitLab accepted the merge of {repository}!{number}, but has not completed it")

    def _read_state(self, repository: str, number: int) -> tuple[Json, tuple[Check, ...], list[Json]]:
        """The merge request, its checks and its discussions."""
        path = _get_path(repository, number)
        data = self._get(path)
        return data, self._list_head_checks(data), self._list(f"{path}/discussions")

    def _list_head_checks(self, data: Json) -> tuple[Check, ...]:
        """A pipeline runs in either project, and on the head or on a temporary merge of the head with the base."""
        head_commit, pipeline = data["sha"], data.get("head_pipeline")
        commits = {
            (data[key], head_commit) for key in ("source_project_id", "target_project_id") if data[key] and head_commit
        }
        if pipeline and re.fullmatch(r"refs/merge-requests/\d+/(merge|train)", pipeline["ref"]):
            with contextlib.suppress(NotFoundError):
                commit = self._get(f"/projects/{pipeline['project_id']}/repository/commits/{pipeline['sha']}")
                if head_commit in commit["parent_ids"]:  # Otherwise it is the pipeline of an earlier head.
                    commits.add((pipeline["project_id"], pipeline["sha"]))
        statuses = []
        for project_id, commit_id in commits:
            with contextlib.suppress(NotFoundError):
                statuses += self._list_statuses(project_id, commit_id)
        return _parse_checks(statuses)

    def _list_statuses(self, project_id: int, commit: str) -> list[Json]:
        items = self._list(f"/projects/{project_id}/repository/commits/{commit}/statuses")
        for item in items:
            item["project_id"] = project_id
            if not item["target_url"] and item.get("pipeline_id"):  # Only an external status has its own URL.
                item["target_url"] = (
                    f"{self._get_project_data(project_id)['web_url']}/-/pipelines/{item['pipeline_id']}"
                )
        return items

    def _parse_pull_request(self, repository: str, data: Json) -> PullRequest:
        state = _STATES.get(data["state"], PullRequestState.OPEN)
        statuses = {data["detailed_merge_status"], data.get("merge_status")}
        # `has_conflicts` is also true for a branch without commits.
        is_determined = state == PullRequestState.OPEN and statuses.isdisjoint(
            [*_UNDETERMINED_STATUSES, "commits_status"]
        )
        return PullRequest(
            number=data["iid"],
            url=data["web_url"],
            state=state,
            is_draft=data["draft"],
            title=_DRAFT_PREFIX.sub("", data["title"]),
            body=unescape_quick_actions(data["description"] or ""),
            author=data["author"]["username"],
            head_repository=self._get_head_repository(repository, data),
            head_branch=data["source_branch"],
            head_commit=data["sha"] or "",
            base_branch=data["target_branch"],
            base_commit=(data.get("diff_refs") or {}).get("start_sha") or "",
            merge_commit=_get_merge_commit(data),
            has_conflict=data["has_conflicts"] if is_determined else None,
        )

    def _get_head_repository(self, repository: str, data: Json) -> str | None:
        if data["source_project_id"] == data["target_project_id"]:
            return repository
        if data["source_project_id"]:
            with contextlib.suppress(NotFoundError, ForbiddenError):
                return str(self._get_project_data(data["source_project_id"])["path_with_namespace"])
        return None

    def _has_write_access(self, repository: str, user_id: int) -> bool:
        try:
            member = self._get_project(repository).members_all.get(user_id)
        except NotFoundError:
            return False
        return bool(member.access_level >= DEVELOPER_ACCESS_LEVEL)

    def _query_is_bot(self, user_id: int) -> bool:
        try:
            return bool(self._get(f"/users/{user_id}").get("bot"))
        except NotFoundError, ForbiddenError:
            return False

    def _get_project(self, repository: str) -> Project:
        _get_path(repository)  # Validates the name.
        return self._client.projects.get(repository, lazy=True)

    def _get_merge_request(self, repository: str, number: int) -> ProjectMergeRequest:
        return self._get_project(repository).mergerequests.get(number, lazy=True)

    def _get(self, path: str) -> Any:
        return self._client.http_get(path)

    def _list(self, path: str, **parameters: str) -> list[Json]:
        items, max_count = list[Json](), MAX_PAGE_COUNT * PAGE_SIZE
        for item in self._client.http_list(path, {**parameters, "per_page": PAGE_SIZE}, iterator=True):
            items.append(item)
            if len(items) > max_count:
                raise UnavailableError(f"GitLab returned a list of more than {max_count} items")
        return items


def _get_path(repository: str, number: int | None = None) -> str:
    return f"/projects/{quote_segment(repository)}" + ("" if number is None else f"/merge_requests/{number}")


def _get_merge_commit(data: Json) -> str | None:
    """A fast-forward merge creates no commit."""
    if data["state"] != "merged":
        return None
    return str(data["merge_commit_sha"] or data["squash_commit_sha"] or data["sha"])


def _parse_checks(statuses: list[Json]) -> tuple[Check, ...]:
    """Each pipeline of a commit lists its own jobs, so the newest job of each name is the current one."""
    latest_statuses = {item["name"]: item for item in sorted(statuses, key=lambda item: item["id"])}
    checks = []
    for item in latest_statuses.values():
        is_optional = item["allow_failure"] and item["status"] in ("failed", "canceled", "manual")
        checks.append(
            Check(
                id=f"{item['project_id']}:{item['id']}",
                name=item["name"],
                status=CheckStatus.SKIPPED if is_optional else _CHECK_STATUSES.get(item["status"], CheckStatus.PENDING),
                url=filter_web_url(item["target_url"]),
                description=item["description"] or "",
            )
        )
    return tuple(checks)
