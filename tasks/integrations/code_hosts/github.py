"""GitHub and GitHub Enterprise, through PyGithub. Reads use GraphQL, and most writes use REST."""

import functools
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import batched
from typing import Any, cast, override
from urllib.parse import urlsplit

import github
import requests
from github.Requester import HTTPRequestsConnectionClass, HTTPSRequestsConnectionClass, Requester, RequestsResponse

from tasks.integrations.code_hosts import github_queries as queries
from tasks.integrations.code_hosts.base import (
    LOG_TAIL_BYTES,
    BranchProtectionError,
    Check,
    CodeHostError,
    CommentKind,
    ForbiddenError,
    HeadMovedError,
    MergeConflictError,
    MergeStrategy,
    NotFoundError,
    PullRequest,
    PullRequestKey,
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
    convert_parse_errors,
    count_pages,
    is_same_repository,
    select_pull_request,
    sort_comments,
    split_repository,
)
from tasks.integrations.code_hosts.transport import MAX_MESSAGE_LENGTH, USER_AGENT
from tasks.integrations.code_hosts.webhooks import parse_hub_webhook

API_VERSION = "2022-11-28"
FINGERPRINT_BATCH_SIZE = 40  # GitHub aborts a query after 10 seconds.
_ERROR_TYPES: dict[str | None, type[CodeHostError]] = {
    "NOT_FOUND": NotFoundError,
    "FORBIDDEN": ForbiddenError,
    "INSUFFICIENT_SCOPES": ForbiddenError,
    "UNPROCESSABLE": RejectedError,
}
# Status 405 has all of these causes, and otherwise names a protection rule.
_MERGE_ERROR_TYPES: dict[str, type[CodeHostError]] = {
    "conflict": MergeConflictError,
    "branch was modified|is not mergeable|already in progress": UnavailableError,
    "not allowed on this repository|can.t be rebased|still a draft": RejectedError,
}
_injection_lock = threading.Lock()


@convert_parse_errors(github.GithubException, github.BadAttributeException, AssertionError)
class GitHubHost(HttpCodeHost):
    parse_webhook = staticmethod(parse_hub_webhook)

    def __init__(self, url: str, token: str) -> None:
        super().__init__(get_api_url(url), token)
        self._client = _create_client(self._api_url, self._session)

    @override
    def get_user(self) -> User:
        return User(login=self._query("{ viewer { login } }")["viewer"]["login"], git_username="x-access-token")

    @override
    def get_repository(self, repository: str) -> Repository:
        data = self._get_resource(repository).raw_data
        return Repository(
            full_name=data["full_name"],
            url=data["html_url"],
            clone_url=data["clone_url"],
            default_branch=data["default_branch"],
            can_push=data.get("permissions", {}).get("push", False),
            parent_full_name=data["parent"]["full_name"] if data.get("parent") else None,
        )

    @override
    def find_pull_request(self, repository: str, *, head_repository: str, head_branch: str) -> PullRequest | None:
        selection = queries.select_connection("pullRequests", queries.PULL_REQUEST_FIELDS, "headRefName: $branch")
        nodes = _list_nodes(
            lambda cursor: self._query_repository(repository, selection, branch=head_branch, cursor=cursor)[
                "pullRequests"
            ]
        )
        pull_requests = map(queries.parse_pull_request, nodes)
        return select_pull_request(
            item for item in pull_requests if is_same_repository(item.head_repository, head_repository)
        )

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
        fields: Json = {"head": head_branch, "base": base_branch, "title": title, "body": body, "draft": is_draft}
        if not is_same_repository(head_repository, repository):
            # With its default, `maintainer_can_modify` fails for an organization's fork.
            head = f"{split_repository(head_repository)[0]}:{head_branch}"
            fields |= {"head": head, "head_repo": head_repository, "maintainer_can_modify": False}
        return self.get_pull_request(repository, self._get_resource(repository).create_pull(**fields).number)

    @override
    def update_pull_request(self, repository: str, number: int, *, title: str, body: str) -> None:
        self._get_resource(repository).get_pull(number).edit(title=title, body=body)

    @override
    def close_pull_request(self, repository: str, number: int) -> None:
        self._get_resource(repository).get_pull(number).edit(state="closed")

    @override
    def get_pull_request(self, repository: str, number: int) -> PullRequest:
        return queries.parse_pull_request(self._query_pull_request(repository, number, queries.PULL_REQUEST_FIELDS))

    @override
    def get_snapshot(self, repository: str, number: int) -> Snapshot:
        selections = {
            name: queries.select_connection(name, fields) for name, fields in queries.SNAPSHOT_CONNECTIONS.items()
        }
        selection = " ".join([queries.PULL_REQUEST_FIELDS, *selections.values()])
        data = self._query_pull_request(repository, number, selection, cursor=None)

        def list_connection(name: str) -> list[Json]:
            def get_page(cursor: str | None) -> Any:
                return self._query_pull_request(repository, number, selections[name], cursor=cursor)[name]

            return _list_nodes(get_page, data[name])

        reviews = [node for node in list_connection("reviews") if node["state"] != "PENDING"]
        has_write_access = self._create_access_lookup(repository, reviews)
        comments = [
            queries.parse_comment(node, CommentKind.GENERAL, has_write_access) for node in list_connection("comments")
        ]
        comments += [
            queries.parse_comment(node, CommentKind.REVIEW, has_write_access) for node in reviews if node["body"]
        ]
        for thread in list_connection("reviewThreads"):
            nodes = _list_nodes(functools.partial(self._get_thread_page, thread["id"]), thread["comments"])
            comments += [
                queries.parse_line_comment(node, thread, has_write_access)
                for node in nodes
                if node["state"] != "PENDING"
            ]
        return Snapshot(
            pull_request=queries.parse_pull_request(data),
            checks=self.list_checks(repository, data["headRefOid"]),
            reviews=queries.parse_reviews(reviews),
            has_required_reviews=data["reviewDecision"] in (None, "APPROVED"),
            comments=sort_comments(comments),
        )

    @override
    def get_fingerprints(self, keys: Collection[PullRequestKey]) -> dict[PullRequestKey, str]:
        fingerprints = {}
        for batch in batched(keys, FINGERPRINT_BATCH_SIZE, strict=False):
            for key, node in self._query_fingerprint_nodes(batch):
                has_more_threads = node["reviewThreads"]["pageInfo"]["hasPreviousPage"]
                # Each commit to a base changes these two for all of its pull requests, and a snapshot costs 2 points.
                values = node | {"baseRefOid": None, "mergeable": node["mergeable"] == "CONFLICTING"}
                fingerprints[key] = compute_fingerprint(values, has_more_threads and self.get_snapshot(*key))
        return fingerprints

    @override
    def list_checks(self, repository: str, ref: str) -> tuple[Check, ...]:
        contexts = queries.select_connection("contexts", queries.CHECK_FIELDS)
        selection = f"object(expression: $ref) {{ ... on Commit {{ statusCheckRollup {{ {contexts} }} }} }}"

        def get_page(cursor: str | None) -> Any:
            if not (commit := self._query_repository(repository, selection, ref=ref, cursor=cursor)["object"]):
                raise NotFoundError(f"{repository} has no commit or branch {ref!r}")
            return commit["statusCheckRollup"] and commit["statusCheckRollup"]["contexts"]

        return queries.parse_checks(_list_nodes(get_page))

    @override
    def get_log_tail(self, repository: str, check_id: str, max_bytes: int = LOG_TAIL_BYTES) -> str:
        if not check_id.startswith(queries.JOB_ID_PREFIX):
            return ""
        job_id = int(check_id.removeprefix(queries.JOB_ID_PREFIX))
        owner, name = split_repository(repository)
        return self._download_log_tail(f"/repos/{owner}/{name}/actions/jobs/{job_id}/logs", max_bytes)

    @override
    def post_comment(self, repository: str, number: int, body: str) -> None:
        self._get_resource(repository).get_issue(number).create_comment(body)

    @override
    def reply_to_thread(self, repository: str, number: int, thread_id: str, body: str) -> None:
        if not thread_id.startswith("thread:"):
            self.post_comment(repository, number, body)
            return
        mutation = """mutation($thread: ID!, $body: String!) {
            addPullRequestReviewThreadReply(input: {pullRequestReviewThreadId: $thread, body: $body}) { comment { id } }
        }"""
        self._query(mutation, thread=thread_id.removeprefix("thread:"), body=body)

    @override
    def _request_merge(self, repository: str, number: int, head_commit: str, strategy: MergeStrategy) -> str:
        try:
            return (
                self._get_resource(repository).get_pull(number).merge(merge_method=strategy.value, sha=head_commit).sha
            )
        except NotFoundError as error:  # The pull request exists, so this is GitHub's status for no write access.
            raise ForbiddenError(error.cause) from None
        except RejectedError as error:
            if error.status_code == 409:  # GraphQL may still show the previous head.
                raise HeadMovedError(error.cause) from None
            if error.status_code != 405:
                raise
            error_types = (
                value for key, value in _MERGE_ERROR_TYPES.items() if re.search(key, error.cause.partition(": ")[2])
            )
            raise next(error_types, BranchProtectionError)(error.cause) from None

    def _get_resource(self, repository: str) -> github.Repository.Repository:
        """This sends no request."""
        return self._client.get_repo("/".join(split_repository(repository)))

    def _create_access_lookup(self, repository: str, reviews: Sequence[Json]) -> queries.AccessLookup:
        """Only a review has its author's permission. `authorAssociation` does not imply write access."""
        permissions = {queries.get_login(node): node["authorCanPushToRepository"] for node in reviews}

        def has_write_access(node: Json) -> bool:
            login = queries.get_login(node)
            if not node["author"] or queries.is_from_bot(node):  # A user can have the login of a bot.
                return bool(node.get("authorCanPushToRepository"))
            if login not in permissions:
                try:
                    permission = self._get_resource(repository).get_collaborator_permission(login)
                    permissions[login] = permission in ("write", "admin")
                except ForbiddenError, NotFoundError:  # Reading a permission requires write access.
                    permissions[login] = node["authorAssociation"] == "OWNER"
            return bool(permissions[login])

        return has_write_access

    def _get_thread_page(self, thread_id: str, cursor: str | None) -> Any:
        comments = queries.select_connection("comments", queries.LINE_COMMENT_FIELDS)
        selection = f"node(id: $thread) {{ ... on PullRequestReviewThread {{ {comments} }} }}"
        document = f"query($thread: ID!, $cursor: String) {{ {selection} }}"
        return self._query(document, thread=thread_id, cursor=cursor)["node"]["comments"]

    def _query_fingerprint_nodes(self, keys: Sequence[PullRequestKey]) -> Iterator[tuple[PullRequestKey, Json]]:
        """One unreadable repository must not fail the others of its batch."""
        aliases = {f"key{index}": key for index, key in enumerate(keys)}
        selections = (
            '{}: repository(owner: "{}", name: "{}") {{ pullRequest(number: {:d}) {{ ...Fingerprint }} }}'.format(
                alias, *split_repository(repository), number
            )
            for alias, (repository, number) in aliases.items()
        )
        result = self._post_document(f"{{ {' '.join(selections)} }} {queries.FINGERPRINT_FRAGMENT}", {})
        for error in result.get("errors", ()):
            if error.get("type") not in ("NOT_FOUND", "FORBIDDEN") or not error.get("path"):
                raise self._create_error(error)
            aliases.pop(error["path"][0], None)
        return ((key, result["data"][alias]["pullRequest"]) for alias, key in aliases.items())

    def _query_pull_request(self, repository: str, number: int, selection: str, **variables: str | None) -> Any:
        selection = f"pullRequest(number: {number:d}) {{ {selection} }}"
        return self._query_repository(repository, selection, **variables)["pullRequest"]

    def _query_repository(self, repository: str, selection: str, **variables: str | None) -> Any:
        owner, name = split_repository(repository)
        declarations = "".join(f", ${variable}: String" for variable in variables)
        selection = f"repository(owner: $owner, name: $name) {{ {selection} }}"
        document = f"query($owner: String!, $name: String!{declarations}) {{ {selection} }}"
        return self._query(document, owner=owner, name=name, **variables)["repository"]

    def _query(self, document: str, **variables: str | None) -> Any:
        result = self._post_document(document, variables)
        if result.get("errors"):
            raise self._create_error(result["errors"][0])
        return result["data"]

    def _post_document(self, document: str, variables: Json) -> Any:
        requester = self._client.requester
        fields = {"query": document, "variables": variables}
        return requester.requestJsonAndCheck("POST", requester.graphql_url, input=fields)[1]

    def _create_error(self, error: Json) -> CodeHostError:
        """GraphQL reports its errors with status 200."""
        if error.get("type") in ("RATE_LIMITED", "RATE_LIMIT"):
            return self._adapter.create_rate_limit_error(self._client.requester.graphql_url)
        message = self._adapter.redact_token(error["message"])[:MAX_MESSAGE_LENGTH]
        return _ERROR_TYPES.get(error.get("type"), UnavailableError)(f"GitHub returned an error: {message}")


def get_api_url(url: str) -> str:
    host = urlsplit(url).hostname or ""
    if host in ("github.com", "www.github.com") or host.endswith(".ghe.com"):
        return f"https://api.{host.removeprefix('www.')}"
    return f"{url}/api/v3"


def _list_nodes(get_page: Callable[[str | None], Any], first_page: Json | None = None) -> list[Json]:
    """`get_page` takes a cursor, and returns a connection or None."""
    page, nodes = first_page or get_page(None), list[Json]()
    for _ in count_pages():
        nodes += page["nodes"] if page else ()
        if not page or not page["pageInfo"]["hasNextPage"]:
            break
        page = get_page(page["pageInfo"]["endCursor"])
    return nodes


def _create_client(api_url: str, session: requests.Session) -> github.Github:
    """PyGithub accepts no session, but a client keeps the connection classes that are injected when it is created."""
    parts = urlsplit(api_url)

    class SessionConnection(HTTPSRequestsConnectionClass):
        def __init__(self, host: str, *args: object, **kwargs: object) -> None:
            self.host = host

        @override
        def getresponse(self) -> RequestsResponse:
            url = f"{parts.scheme}://{parts.netloc}{self.url}"
            return RequestsResponse(session.request(self.verb, url, headers=self.headers, data=self.input))

        @override
        def close(self) -> None:
            """`HttpCodeHost.close` closes the session."""

    with _injection_lock:
        Requester.injectConnectionClasses(cast(type[HTTPRequestsConnectionClass], SessionConnection), SessionConnection)
        try:
            return github.Github(
                base_url=api_url,
                user_agent=USER_AGENT,
                api_version=API_VERSION,
                lazy=True,
                seconds_between_requests=None,
                seconds_between_writes=None,
            )
        finally:
            Requester.resetConnectionClasses()
