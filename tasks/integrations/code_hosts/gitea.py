"""Gitea's REST API, which has no maintained Python client, no ETags and no batch queries."""

import contextlib
import functools
import re
import time
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any, override
from urllib.parse import urljoin

from tasks.integrations.code_hosts import gitea_reviews
from tasks.integrations.code_hosts.base import (
    LOG_TAIL_BYTES,
    BranchProtectionError,
    Check,
    CheckStatus,
    ForbiddenError,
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
from tasks.integrations.code_hosts.http_host import (
    HttpCodeHost,
    Json,
    collect_fingerprints,
    convert_parse_errors,
    count_pages,
    filter_web_url,
    is_same_repository,
    quote_segment,
    select_pull_request,
    split_repository,
)
from tasks.integrations.code_hosts.webhooks import parse_hub_webhook

PAGE_SIZE = 50
MAX_CLOSED_SEARCH_COUNT = 100
# `mergeable` is false both for a conflict and while Gitea checks for one. Only a conflict lasts this long.
CONFLICT_CONFIRMATION_SECONDS = 10.0
_DRAFT_PREFIX = re.compile(r"^(WIP:|\[WIP\])\s*", re.IGNORECASE)
_ACTIONS_URL = re.compile(r"/actions/runs/\d+/jobs/\d+$")
_ACTIONS_EVENT_SUFFIX = re.compile(r" \((push|pull_request)\)$")
_CHECK_STATUSES = {
    "success": CheckStatus.PASSED,
    "failure": CheckStatus.FAILED,
    "error": CheckStatus.FAILED,
    "warning": CheckStatus.FAILED,  # As in Gitea's combined status.
    "skipped": CheckStatus.SKIPPED,
}


@convert_parse_errors()
class GiteaHost(HttpCodeHost):
    parse_webhook = staticmethod(parse_hub_webhook)

    def __init__(self, url: str, token: str) -> None:
        super().__init__(f"{url}/api/v1", token)

    @override
    def get_user(self) -> User:
        login = self._request("GET", "/user")["login"]
        return User(login=login, git_username=login)

    @override
    def get_repository(self, repository: str) -> Repository:
        data = self._request("GET", _get_path(repository))
        return Repository(
            full_name=data["full_name"],
            url=data["html_url"],
            clone_url=data["clone_url"],
            default_branch=data["default_branch"],
            can_push=data["permissions"]["push"],
            parent_full_name=data["parent"]["full_name"] if data.get("parent") else None,
        )

    @override
    def find_pull_request(self, repository: str, *, head_repository: str, head_branch: str) -> PullRequest | None:
        for state, max_count in (("open", None), ("closed", MAX_CLOSED_SEARCH_COUNT)):
            # The order of creation is stable between pages. The order of updates finds one that was just closed.
            order = {"sort": "recentupdate" if max_count else "oldest"}
            items = islice(self._list(f"{_get_path(repository)}/pulls", state=state, **order), max_count)
            pull_requests = (self._parse_pull_request(item) for item in items if item["head"]["label"] == head_branch)
            matches = (item for item in pull_requests if is_same_repository(item.head_repository, head_repository))
            if pull_request := select_pull_request(matches):
                return pull_request
        return None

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
        is_fork = not is_same_repository(head_repository, repository)
        head = f"{split_repository(head_repository)[0]}:{head_branch}" if is_fork else head_branch
        fields = {"head": head, "base": base_branch, "title": f"WIP: {title}" if is_draft else title, "body": body}
        return self._parse_pull_request(self._request("POST", f"{_get_path(repository)}/pulls", fields))

    @override
    def update_pull_request(self, repository: str, number: int, *, title: str, body: str) -> None:
        path = f"{_get_path(repository)}/pulls/{number}"
        draft_prefix = _DRAFT_PREFIX.match(self._request("GET", path)["title"])
        self._request("PATCH", path, {"title": f"{draft_prefix[1]} {title}" if draft_prefix else title, "body": body})

    @override
    def close_pull_request(self, repository: str, number: int) -> None:
        self._request("PATCH", f"{_get_path(repository)}/pulls/{number}", {"state": "closed"})

    @override
    def get_pull_request(self, repository: str, number: int) -> PullRequest:
        return self._parse_pull_request(self._request("GET", f"{_get_path(repository)}/pulls/{number}"))

    @override
    def get_snapshot(self, repository: str, number: int) -> Snapshot:
        return self._build_snapshot(repository, number, functools.cache(self._request_shared))

    @override
    def get_fingerprints(self, keys: Collection[PullRequestKey]) -> dict[PullRequestKey, str]:
        """Statuses and resolved threads do not change `updated_at`, so nothing cheaper than the snapshot is exact."""
        get_shared = functools.cache(self._request_shared)
        return collect_fingerprints(
            keys, lambda repository, number: compute_fingerprint(self._build_snapshot(repository, number, get_shared))
        )

    @override
    def list_checks(self, repository: str, ref: str) -> tuple[Check, ...]:
        path = f"{_get_path(repository)}/commits/{quote_segment(ref)}/status"
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", ref):  # A status's id is unique only within its commit.
            ref = self._request("GET", path)["sha"]
            path = f"{_get_path(repository)}/commits/{ref}/status"
        checks = []
        for item in sorted(self._list(path, list_key="statuses"), key=lambda item: item["id"]):
            is_job = _ACTIONS_URL.search(item["target_url"])
            checks.append(
                Check(
                    id=f"{ref}:{item['id']}",
                    name=_ACTIONS_EVENT_SUFFIX.sub("", item["context"]) if is_job else item["context"],
                    status=_CHECK_STATUSES.get(item["status"], CheckStatus.PENDING),
                    url=filter_web_url(urljoin(self._api_url, item["target_url"]) if is_job else item["target_url"]),
                    description=item["description"],
                )
            )
        return tuple(checks)

    @override
    def get_log_tail(self, repository: str, check_id: str, max_bytes: int = LOG_TAIL_BYTES) -> str:
        path, commit = _get_path(repository), check_id.partition(":")[0]
        url = next((check.url for check in self.list_checks(repository, commit) if check.id == check_id), "")
        if not (job_path := _ACTIONS_URL.search(url)):  # It has the indexes of the run and the job, not their ids.
            return ""
        with contextlib.suppress(ForbiddenError):  # Gitea 1.25 lists runs only to the repository's administrators.
            for run in self._list(f"{path}/actions/runs", list_key="workflow_runs", head_sha=commit):
                for job in self._list(f"{path}/actions/runs/{run['id']}/jobs", list_key="jobs"):
                    if job["html_url"].endswith(job_path[0]):
                        return self._download_log_tail(f"{path}/actions/jobs/{job['id']}/logs", max_bytes)
        return ""

    @override
    def post_comment(self, repository: str, number: int, body: str) -> None:
        self._request("POST", f"{_get_path(repository)}/issues/{number}/comments", {"body": body})

    @override
    def reply_to_thread(self, repository: str, number: int, thread_id: str, body: str) -> None:
        if not (ids := gitea_reviews.parse_thread_id(thread_id)):
            self.post_comment(repository, number, body)
            return
        review_id, comment_id = ids
        path = f"{_get_path(repository)}/pulls/{number}/reviews"
        comments = [item for item in self._list(f"{path}/{review_id}/comments") if item["id"] == comment_id]
        if not comments:
            raise NotFoundError(f"Pull request {number} has no thread {thread_id}")
        review = self._request("GET", f"{path}/{review_id}")
        self._request("POST", path, gitea_reviews.build_reply(review, comments[0], thread_id, body))

    @override
    def _request_merge(self, repository: str, number: int, head_commit: str, strategy: MergeStrategy) -> str:
        fields = {"Do": strategy.value, "head_commit_id": head_commit}
        try:
            self._request("POST", f"{_get_path(repository)}/pulls/{number}/merge", fields)
        except RejectedError as error:
            if re.search("try again later|push out of date", error.cause):
                raise UnavailableError(f"Gitea is still checking pull request {number} for conflicts") from None
            if "PushRejected" in error.cause or (error.status_code == 405 and "merge style" not in error.cause):
                raise BranchProtectionError(error.cause) from None
            if error.status_code == 409:
                raise MergeConflictError(error.cause) from None
            raise
        if merge_commit := self.get_pull_request(repository, number).merge_commit:
            return merge_commit
        raise UnavailableError(f"Gitea accepted the merge of pull request {number}, but has not completed it")

    def _build_snapshot(self, repository: str, number: int, get_shared: Callable[[str], Any]) -> Snapshot:
        """`get_shared` caches the responses that are equal for all pull requests of a repository."""
        path = _get_path(repository)
        data = self._request("GET", f"{path}/pulls/{number}")
        pull_request = self._parse_pull_request(data)

        def has_write_access(login: str) -> bool:
            if data["base"]["repo"]["permissions"]["admin"]:  # Only an administrator may read a user's permission.
                access = get_shared(f"{path}/collaborators/{quote_segment(login)}/permission")
                return bool(access) and access["permission"] in ("write", "admin", "owner")
            return any(user["login"] == login for user in get_shared(f"{path}/assignees") or ())

        reviews_path = f"{path}/pulls/{number}/reviews"
        reviews = [item for item in self._list(reviews_path) if item["user"] and item["state"] != "PENDING"]
        line_comments = {
            review["id"]: list(self._list(f"{reviews_path}/{review['id']}/comments"))
            for review in reviews
            if review["comments_count"]
        }
        general_comments = list(self._list(f"{path}/issues/{number}/comments")) if data["comments"] else []
        base_branch = get_shared(f"{path}/branches/{quote_segment(pull_request.base_branch)}") or {}
        return Snapshot(
            pull_request=pull_request,
            checks=self.list_checks(repository, pull_request.head_commit) if pull_request.head_commit else (),
            reviews=gitea_reviews.parse_reviews(reviews, has_write_access),
            has_required_reviews=gitea_reviews.count_approvals(reviews) >= base_branch.get("required_approvals", 0),
            comments=gitea_reviews.parse_comments(general_comments, reviews, line_comments, has_write_access),
        )

    def _parse_pull_request(self, data: Json) -> PullRequest:
        head, base = data["head"], data["base"]
        state = PullRequestState.MERGED if data["merged"] else PullRequestState(data["state"])
        return PullRequest(
            number=data["number"],
            url=data["html_url"],
            state=state,
            is_draft=data["draft"],
            title=_DRAFT_PREFIX.sub("", data["title"]),
            body=data["body"],
            author=data["user"]["login"],
            head_repository=head["repo"]["full_name"] if head["repo"] else None,
            head_branch=head["label"],
            head_commit=head["sha"],
            base_branch=base["ref"],
            base_commit=base["sha"],
            merge_commit=data["merge_commit_sha"] if data["merged"] else None,
            has_conflict=determine_conflict(data) if state == PullRequestState.OPEN else None,
        )

    def _request(self, method: str, path: str, fields: Json | None = None) -> Any:
        response = self._session.request(method, self._api_url + path, json=fields)
        return response.json() if response.content else None

    def _request_shared(self, path: str) -> Any:
        """None for a deleted branch or user."""
        try:
            return self._request("GET", path)
        except NotFoundError:
            return None

    def _list(self, path: str, list_key: str | None = None, **parameters: str) -> Iterator[Json]:
        """Some routes send only `X-Total-Count`, and some ignore `page`. The server may reduce `limit`."""
        seen_ids: set[int] = set()
        for page_number in count_pages():
            query = {**parameters, "limit": str(PAGE_SIZE), "page": str(page_number)}
            response = self._session.get(self._api_url + path, params=query)
            document = response.json()
            items = [
                item for item in (document[list_key] if list_key else document) or () if item["id"] not in seen_ids
            ]
            seen_ids.update(item["id"] for item in items)
            yield from items
            total_count = int(response.headers.get("X-Total-Count") or (document["total_count"] if list_key else 0))
            if not items or ("next" not in response.links and len(seen_ids) >= total_count):
                return


def _get_path(repository: str) -> str:
    return "/repos/{}/{}".format(*split_repository(repository))


def determine_conflict(data: Json) -> bool | None:
    if data["mergeable"]:
        return False
    if data["draft"] or data["merge_base"] == data["base"]["sha"]:  # `mergeable` is false for every draft.
        return None
    first_seen_time = _get_first_seen_time(data["html_url"], data["head"]["sha"], data["base"]["sha"])
    return True if time.monotonic() - first_seen_time >= CONFLICT_CONFIRMATION_SECONDS else None


@functools.lru_cache(maxsize=4096)
def _get_first_seen_time(url: str, head_commit: str, base_commit: str) -> float:
    """The time of the process's first call with these arguments."""
    return time.monotonic()
