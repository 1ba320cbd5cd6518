"""The state of a mock code host, with the methods of `GiteaProject`. A subclass serves it in its host's format."""

import hashlib
import itertools
import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import requests

from tests.code_hosts.loopback import LoopbackServer

MAX_PAGE_SIZE = 4  # Small, so that few items need several pages.


@dataclass(frozen=True)
class MockAccount:
    id: int
    login: str
    is_bot: bool = False

    @property
    def token(self):
        return f"secret-{self.id}"


@dataclass(eq=False)
class MockRepository:
    id: int
    name: str
    writers: list
    branches: dict  # Each branch's commit.
    parent: MockRepository | None = None


@dataclass(eq=False)
class MockPullRequest:
    number: int
    author: MockAccount
    head_repository: MockRepository
    head_branch: str
    base_branch: str
    title: str
    body: str
    is_draft: bool
    updated_at: str
    state: str = "open"
    merge_commit: str | None = None
    is_checking: bool = False  # For conflicts.
    threads: list = field(default_factory=list)  # A general comment is a thread without a path.
    reviews: list = field(default_factory=list)

    @property
    def head_commit(self):
        return self.head_repository.branches[self.head_branch]


class ApiError(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


class MockProject:
    name = "acme/project"

    def __init__(self):
        self.server = LoopbackServer(self.create_response)
        self.url, self._ids = self.server.url, itertools.count(100)
        logins = ("owner", "bot", "reviewer", "outsider", "linter")
        self.accounts = [MockAccount(index, login, login == "linter") for index, login in enumerate(logins, 1)]
        self.owner, self.bot, self.reviewer, self.outsider, self.linter = self.accounts
        self.commit_files, self.commit_parents = {"0" * 39 + "1": {}}, {}
        self.repository = MockRepository(1, self.name, self.accounts[:3], {"main": "0" * 39 + "1"})
        self.repositories = [self.repository]
        self.pull_requests, self.checks, self.disabled_strategies = {}, [], set()
        self.required_approvals, self.webhook = 0, None

    def __enter__(self):
        self.server.__enter__()
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def create_id(self):
        return next(self._ids)

    def create_timestamp(self):
        time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=self.create_id())
        return f"{time:%Y-%m-%dT%H:%M:%SZ}"

    def authenticate_request(self, request):
        return next(
            (item for item in self.accounts if request.headers.get("authorization") == f"Bearer {item.token}"), None
        )

    def find_route(self, request, routes):
        """`routes` has a function for each "METHOD /path/{parameter}". Return the key, and the parameters."""
        for key in routes:
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", key.replace(" ", f" {self.api_prefix}"))
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                return key, match.groupdict()
        raise AssertionError(f"Unexpected request: {request.method} {request.path}")

    def find_repository(self, name):
        return next((item for item in self.repositories if name.lower() in (item.name, str(item.id))), None)

    def resolve_ref(self, repository, ref):
        return ref if ref in self.commit_files else repository.branches.get(ref)

    def has_conflict(self, pull_request):
        head_files = self.commit_files[pull_request.head_commit]
        base_files = self.commit_files[self.repository.branches[pull_request.base_branch]]
        return any(base_files.get(path, text) != text for path, text in head_files.items())

    def list_effective_reviews(self, pull_request):
        reviews = {review.author: review for review in pull_request.reviews}
        return [review for review in reviews.values() if review.state != "DISMISSED"]

    def count_missing_approvals(self, pull_request):
        reviews = self.list_effective_reviews(pull_request)
        approval_count = sum(item.state == "APPROVED" and item.author in self.repository.writers for item in reviews)
        return max(self.required_approvals - approval_count, 0)

    def has_open_pull_request(self, repository, branch):
        keys = [(item.head_repository, item.head_branch, item.state) for item in self.pull_requests.values()]
        return (repository, branch, "open") in keys

    def add_pull_request(
        self, author, head_repository, head_branch, base_branch="main", title="", body="", is_draft=False
    ):
        number = len(self.pull_requests) + 1
        values = (head_repository, head_branch, base_branch, title, body, is_draft, self.create_timestamp())
        self.pull_requests[number] = MockPullRequest(number, author, *values)
        return self.pull_requests[number]

    def complete_merge(self, pull_request):
        pull_request.merge_commit = self.create_commit(
            pull_request.base_branch, self.commit_files[pull_request.head_commit]
        )
        pull_request.state = "merged"

    def add_thread(self, number, account, body, path=None, line=None, side="new", start_line=None):
        pull_request = self.pull_requests[number]
        position = {
            "path": path,
            "line": line,
            "start_line": start_line,
            "side": side,
            "commit": pull_request.head_commit,
        }
        thread = SimpleNamespace(id=self.create_id(), comments=[], is_resolved=False, **position)
        pull_request.threads.append(thread)
        self.add_comment(pull_request, thread, account, body)
        return thread

    def add_comment(self, pull_request, thread, account, body):
        pull_request.updated_at = created_at = self.create_timestamp()
        thread.comments.append(SimpleNamespace(id=self.create_id(), author=account, body=body, created_at=created_at))
        self.send_webhook("comment", pull_request)

    def add_review(self, number, account, state, body=""):
        pull_request = self.pull_requests[number]
        values = {
            "state": state,
            "body": body,
            "commit": pull_request.head_commit,
            "created_at": self.create_timestamp(),
        }
        pull_request.reviews.append(SimpleNamespace(id=self.create_id(), author=account, **values))

    def add_check(self, commit, name, state, url="", description="", log=None, **extra_fields):
        """A check with a `log` is a job of the host's own CI. `extra_fields` override those of its response."""
        values = {"commit": commit, "name": name, "state": state, "url": url, "description": description, "log": log}
        check = SimpleNamespace(
            id=self.create_id(), created_at=self.create_timestamp(), extra_fields=extra_fields, **values
        )
        self.checks.append(check)
        self.send_webhook("status", check)

    def send_webhook(self, event, subject):
        if self.webhook:
            url, secret = self.webhook
            headers, payload = self.build_webhook(event, subject)
            body = json.dumps(payload).encode()
            requests.post(url, body, headers=headers | self.sign_webhook(body, secret), timeout=60).raise_for_status()

    def create_fork(self, account):
        name, branches = f"{account.login}/project", dict(self.repository.branches)
        self.repositories.append(MockRepository(self.create_id(), name, [account], branches, self.repository))
        return name

    def create_commit(self, branch, files, repository=None):
        branches = self.find_repository(repository or self.name).branches
        parent, commit = branches.get(branch, branches["main"]), hashlib.sha1(b"%d" % self.create_id()).hexdigest()
        self.commit_files[commit], self.commit_parents[commit] = self.commit_files[parent] | files, [parent]
        branches[branch] = commit
        self.send_webhook("push", commit)
        return commit

    def set_status(self, commit, name, state, url="", description=""):
        self.add_check(commit, name, state, url, description)

    def fail_job(self, branch, name, log):
        commit = self.create_commit(branch, {"ci.yml": name})
        self.add_check(commit, name, "failure", log=log)
        return commit

    def post_comment(self, number, account, body):
        self.add_thread(number, account, body)

    def post_line_comment(self, number, account, path, line, body, side="new"):
        return self.add_thread(number, account, body, path, line, side)

    def resolve_thread(self, number, thread):
        thread.is_resolved = True

    def approve_pull_request(self, number, account):
        self.add_review(number, account, "APPROVED")

    def request_changes(self, number, account, body):
        self.add_review(number, account, "CHANGES_REQUESTED", body)

    def dismiss_review(self, number, review_id):
        """The mock dismisses the latest review."""
        self.pull_requests[number].reviews[-1].state = "DISMISSED"

    def close_pull_request(self, number):
        self.pull_requests[number].state = "closed"

    def protect_branch(self, branch, required_approvals=0, **_):
        self.required_approvals = required_approvals

    def disable_strategy(self, strategy):
        self.disabled_strategies.add(strategy)

    def create_webhook(self, url, secret):
        self.webhook = url, secret
