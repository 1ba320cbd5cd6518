"""The interface of a code host's API, with its values and errors. Nothing in this package uses Django.

A `repository` parameter is the full name on the host: `owner/name`, or `group/subgroup/name` on GitLab.
Every text that a host returns is untrusted.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import ClassVar, Self

LOG_TAIL_BYTES = 16_000


class CodeHostError(Exception):
    """`str(error)` is the cause followed by the remedy. It never contains the token."""

    remedy: ClassVar[str] = ""

    def __init__(self, cause: str, status_code: int | None = None) -> None:
        super().__init__(f"{cause.rstrip('. ')}. {self.remedy}")
        self.cause = cause
        self.status_code = status_code


class AuthenticationError(CodeHostError):
    remedy = "The token is invalid or has expired. Replace it in the code host's settings."


class ForbiddenError(CodeHostError):
    remedy = "Give the token the required scopes, and its user access to the repository."


class NotFoundError(CodeHostError):
    remedy = "Check the code host's URL, the name, and that the token can read the repository."


class RateLimitedError(CodeHostError):
    remedy = "Retry after the rate limit resets."

    def __init__(self, cause: str, retry_at: datetime) -> None:
        super().__init__(f"{cause} until {retry_at:%Y-%m-%d %H:%M:%S} UTC")
        self.retry_at = retry_at


class UnavailableError(CodeHostError):
    """A timeout, a 5xx status or a malformed response. A write that raises this may have taken effect."""

    remedy = "Retry later. If this persists, check the code host's URL and status."


class RejectedError(CodeHostError):
    remedy = "Correct the request, or complete the operation on the code host."


class HeadMovedError(RejectedError):
    remedy = "Review the new head commit before merging."


class MergeConflictError(RejectedError):
    remedy = "Merge the base branch into the head branch, and resolve the conflicts."


class BranchProtectionError(RejectedError):
    remedy = "Satisfy the base branch's protection rules, or have a permitted user merge."


class WebhookSignatureError(CodeHostError):
    remedy = "Set the same webhook secret on the code host and in Kandev."


class PullRequestState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    MERGED = "merged"


class CheckStatus(StrEnum):
    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class ReviewState(StrEnum):
    APPROVED = "approved"
    CHANGES_REQUESTED = "changes_requested"


class CommentKind(StrEnum):
    GENERAL = "general"
    REVIEW = "review"  # The body of a review. Empty ones are omitted.
    LINE = "line"


class DiffSide(StrEnum):
    OLD = "old"
    NEW = "new"


class MergeStrategy(StrEnum):
    MERGE = "merge"
    SQUASH = "squash"
    REBASE = "rebase"


@dataclass(frozen=True, kw_only=True)
class User:
    login: str
    git_username: str  # For git over HTTPS, with the token as the password.


@dataclass(frozen=True, kw_only=True)
class Repository:
    full_name: str
    url: str
    clone_url: str
    default_branch: str
    can_push: bool
    parent_full_name: str | None  # Set for a fork.


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    number: int
    url: str
    state: PullRequestState
    is_draft: bool
    title: str  # Without the prefix that marks a draft on GitLab and Gitea.
    body: str
    author: str
    head_repository: str | None  # None after a fork is deleted.
    head_branch: str
    head_commit: str  # A host updates it, and `has_conflict`, some time after a push.
    base_branch: str
    base_commit: str  # The base branch's commit that the host last compared with. Empty until it has.
    merge_commit: str | None  # Set only if the state is MERGED.
    has_conflict: bool | None  # None if the host has not determined it, or the state is not OPEN.


@dataclass(frozen=True, kw_only=True)
class Check:
    id: str  # A rerun has another id.
    name: str  # The same job has the same name on another commit.
    status: CheckStatus
    url: str = ""  # An http or https URL, or empty.
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Review:
    """A reviewer's latest approval or change request, unless it was dismissed."""

    id: str
    author: str
    has_write_access: bool
    state: ReviewState
    commit: str | None  # None on GitLab, which does not report it.


@dataclass(frozen=True, kw_only=True)
class Comment:
    id: str  # Unique among the comments of a pull request, of any kind.
    thread_id: str
    kind: CommentKind
    body: str
    url: str
    created_at: datetime
    author: str
    has_write_access: bool
    is_bot: bool
    is_resolved: bool | None = None  # Of its thread. None if the thread is not resolvable.
    path: str | None = None  # This field and the following ones are set only for a LINE comment.
    side: DiffSide | None = None
    start_line: int | None = None  # Equal to `end_line` for one line. Both are None for a whole file.
    end_line: int | None = None
    commit: str | None = None  # The commit that the line numbers refer to.
    diff_hunk: str = ""  # Empty on GitLab, which does not report it.


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    pull_request: PullRequest
    checks: tuple[Check, ...]  # The latest run of each check of the head commit.
    reviews: tuple[Review, ...]
    has_required_reviews: bool  # True also if the host requires none.
    comments: tuple[Comment, ...]  # Oldest first.

    @property
    def has_unresolved_threads(self) -> bool:
        return any(comment.is_resolved is False for comment in self.comments)


@dataclass(frozen=True, kw_only=True)
class WebhookHint:
    """What to poll now. With neither `number` nor `commit`, any pull request of the repository may have changed."""

    repository: str
    number: int | None = None
    commit: str | None = None


type PullRequestKey = tuple[str, int]  # The repository and the number.


def compute_fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


class CodeHost(ABC):
    """A synchronous client for one token. Every method raises `CodeHostError`, and none retries or sleeps.

    Keep an instance between polls: it holds the connections, the ETags and the time at which a rate limit resets.
    Use it from one thread at a time.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None:
        """Close the connections."""

    @abstractmethod
    def get_user(self) -> User:
        """The token's user."""

    @abstractmethod
    def get_repository(self, repository: str) -> Repository: ...

    @abstractmethod
    def find_pull_request(self, repository: str, *, head_repository: str, head_branch: str) -> PullRequest | None:
        """The open pull request from that branch, or else the newest one in any state.

        Gitea cannot filter by branch, so only its most recently updated closed pull requests are searched.
        """

    @abstractmethod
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
        """Raises `RejectedError` if an open one has the same branches, so call `find_pull_request` first."""

    @abstractmethod
    def update_pull_request(self, repository: str, number: int, *, title: str, body: str) -> None:
        """A draft remains a draft."""

    @abstractmethod
    def close_pull_request(self, repository: str, number: int) -> None: ...

    @abstractmethod
    def get_pull_request(self, repository: str, number: int) -> PullRequest: ...

    @abstractmethod
    def get_snapshot(self, repository: str, number: int) -> Snapshot: ...

    @abstractmethod
    def get_fingerprints(self, keys: Collection[PullRequestKey]) -> dict[PullRequestKey, str]:
        """For each pull request, an opaque value that changes when its snapshot does.

        One that is not found or forbidden is omitted, and `get_snapshot` raises the reason.
        Pass the pull requests of all repositories in one call, because GitHub charges a minimum for each request.
        It need not change with `base_commit`, or with `has_conflict` between None and False.
        Read a fingerprint before the snapshot that is stored with it, or a change between the two is lost.
        A change of a user's access need not change a fingerprint, nor need an edit of a line comment on GitHub.
        """

    @abstractmethod
    def list_checks(self, repository: str, ref: str) -> tuple[Check, ...]:
        """The latest run of each check of `ref`, which is a commit or a branch."""

    @abstractmethod
    def get_log_tail(self, repository: str, check_id: str, max_bytes: int = LOG_TAIL_BYTES) -> str:
        """The end of a check's log. Empty if the host has none: the job ran elsewhere, or its log has expired."""

    @abstractmethod
    def post_comment(self, repository: str, number: int, body: str) -> None: ...

    @abstractmethod
    def reply_to_thread(self, repository: str, number: int, thread_id: str, body: str) -> None:
        """Posts a general comment if the host has no replies to that kind of comment."""

    @abstractmethod
    def merge_pull_request(self, repository: str, number: int, *, head_commit: str, strategy: MergeStrategy) -> str:
        """Merge only if the head is `head_commit`, and return the merge commit, also if it was already merged.

        Raises `HeadMovedError`, `MergeConflictError`, `BranchProtectionError`, or `RejectedError` for a draft, a closed
        pull request or a disabled strategy. Raises `UnavailableError` while the host is still checking for conflicts.
        """

    @staticmethod
    @abstractmethod
    def parse_webhook(headers: Mapping[str, str], body: bytes, secret: str) -> WebhookHint | None:
        """None if the event names no repository. Raises `WebhookSignatureError`, always if `secret` is empty."""
