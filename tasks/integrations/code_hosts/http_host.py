"""What the clients of all hosts share: the session, the preconditions of a merge, and the conversion of errors."""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import count
from typing import Any, override
from urllib.parse import quote

from tasks.integrations.code_hosts.base import (
    CodeHost,
    Comment,
    ForbiddenError,
    HeadMovedError,
    MergeConflictError,
    MergeStrategy,
    NotFoundError,
    PullRequest,
    PullRequestKey,
    PullRequestState,
    RejectedError,
    UnavailableError,
)
from tasks.integrations.code_hosts.transport import HostAdapter, create_session

MAX_PAGE_COUNT = 100
_PARSE_ERROR_TYPES = (LookupError, TypeError, ValueError, AttributeError, OSError, RecursionError)
type Json = dict[str, Any]


class HttpCodeHost(CodeHost):
    def __init__(self, api_url: str, token: str) -> None:
        self._api_url = api_url
        self._adapter = HostAdapter(api_url, token)
        self._session = create_session(self._adapter)

    @override
    def close(self) -> None:
        self._session.close()

    @override
    def merge_pull_request(self, repository: str, number: int, *, head_commit: str, strategy: MergeStrategy) -> str:
        if merge_commit := _validate_merge(self.get_pull_request(repository, number), head_commit):
            return merge_commit
        try:
            return self._request_merge(repository, number, head_commit, MergeStrategy(strategy))
        except RejectedError, UnavailableError:
            # The pull request shows a concurrent push or conflict, or a merge that succeeded after a timeout.
            if merge_commit := _validate_merge(self.get_pull_request(repository, number), head_commit):
                return merge_commit
            raise

    @abstractmethod
    def _request_merge(self, repository: str, number: int, head_commit: str, strategy: MergeStrategy) -> str:
        """Return the merge commit. The host itself must compare `head_commit` with the head."""

    def _download_log_tail(self, path: str, max_bytes: int) -> str:
        try:
            return self._adapter.download_tail(self._session, self._api_url + path, max_bytes)
        except NotFoundError:
            return ""


def _validate_merge(pull_request: PullRequest, head_commit: str) -> str | None:
    """Return the merge commit if `head_commit` is already merged. Raise if it cannot be merged."""
    name = f"Pull request {pull_request.number}"
    if pull_request.head_commit != head_commit:
        raise HeadMovedError(f"{name} has the head commit {pull_request.head_commit}, not {head_commit}")
    if pull_request.state == PullRequestState.MERGED:
        return pull_request.merge_commit
    if pull_request.state == PullRequestState.CLOSED:
        raise RejectedError(f"{name} is closed")
    if pull_request.is_draft:
        raise RejectedError(f"{name} is a draft")
    if pull_request.has_conflict:
        raise MergeConflictError(f"{name} conflicts with {pull_request.base_branch}")
    return None


def convert_parse_errors[T: type[CodeHost]](*library_error_types: type[Exception]) -> Callable[[T], T]:
    """A class decorator: a response of the wrong shape, such as a proxy's sign-in page, raises `UnavailableError`."""
    error_types: tuple[type[Exception], ...] = _PARSE_ERROR_TYPES + library_error_types

    def wrap_method(method: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(method)
        def call_method(*args: object, **kwargs: object) -> object:
            try:
                return method(*args, **kwargs)
            except error_types as error:
                cause = f"The code host's response to {method.__name__} is malformed ({type(error).__name__})"
                raise UnavailableError(cause) from error

        return call_method

    def wrap_class(host_class: T) -> T:
        for name in CodeHost.__abstractmethods__ - {"parse_webhook"}:
            setattr(host_class, name, wrap_method(getattr(host_class, name)))
        return host_class

    return wrap_class


def count_pages() -> Iterator[int]:
    """Page numbers from 1. A list is never truncated silently, because a missing marker would repeat a comment."""
    for page_number in count(1):
        if page_number > MAX_PAGE_COUNT:
            raise UnavailableError(f"The code host returned a list of more than {MAX_PAGE_COUNT} pages")
        yield page_number


def collect_fingerprints(
    keys: Collection[PullRequestKey], get_fingerprint: Callable[[str, int], str]
) -> dict[PullRequestKey, str]:
    fingerprints = {}
    for key in keys:
        with contextlib.suppress(NotFoundError, ForbiddenError):
            fingerprints[key] = get_fingerprint(*key)
    return fingerprints


def quote_segment(value: str) -> str:
    if value in ("", ".", ".."):
        raise NotFoundError(f"{value!r} is not a valid name")
    return quote(value, safe="")


def split_repository(repository: str) -> tuple[str, str]:
    """The owner and the name, which are both safe in a URL's path."""
    owner, _, name = repository.partition("/")
    if (quote_segment(owner), quote_segment(name)) != (owner, name):
        raise NotFoundError(f"The repository {repository!r} is not of the form owner/name")
    return owner, name


def select_pull_request(pull_requests: Iterable[PullRequest]) -> PullRequest | None:
    """The newest open one, or else the newest."""
    return max(pull_requests, key=lambda item: (item.state == PullRequestState.OPEN, item.number), default=None)


def is_same_repository(first: str | None, second: str) -> bool:
    return first is not None and first.lower() == second.lower()


def sort_comments(comments: Iterable[Comment]) -> tuple[Comment, ...]:
    return tuple(sorted(comments, key=lambda comment: comment.created_at))


def filter_web_url(url: str | None) -> str:
    """Whoever posts a status chooses its URL, and pages link to it."""
    return url if url and url.startswith(("http://", "https://")) else ""
