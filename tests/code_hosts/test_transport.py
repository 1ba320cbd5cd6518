"""Every client against a loopback server that fails in one way."""

import contextlib
import gzip
import itertools
import logging
import subprocess
import sys
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from tasks.integrations.code_hosts import CodeHostKind, create_code_host, transport
from tasks.integrations.code_hosts import gitea as gitea_client
from tasks.integrations.code_hosts.base import (
    AuthenticationError,
    ForbiddenError,
    NotFoundError,
    RateLimitedError,
    RejectedError,
    UnavailableError,
)
from tests.code_hosts.loopback import LoopbackServer, Response

TOKEN = "s3cr3t-t0ken"
USER = {"login": "bot", "username": "bot", "data": {"viewer": {"login": "bot"}}}  # In the format of every host.
for_each_kind = pytest.mark.parametrize("kind", list(CodeHostKind))


@contextlib.contextmanager
def serve_responses(kind, create_response, token=TOKEN):
    with LoopbackServer(create_response) as server, create_code_host(kind, server.url, token) as host:
        yield host, server


@for_each_kind
def test_each_failure_has_a_type_and_a_remedy_and_hides_the_token(kind, caplog):
    caplog.set_level(logging.DEBUG)
    message, responses = {"message": f"No access for {TOKEN}" + "!" * 5000}, []
    with serve_responses(kind, lambda _: responses[-1]) as (host, server):
        for response, error_type in (
            (Response(401, message), AuthenticationError),
            (Response(403, message), ForbiddenError),
            (Response(404, message), NotFoundError),
            (Response(422, message), RejectedError),
            (Response(502, b"<html>Bad gateway</html>"), UnavailableError),
            (Response(200, b"<html>Sign in</html>"), UnavailableError),
            (Response(200, []), UnavailableError),
            (Response(200, iter([b"{"]), {"Content-Length": 100}), UnavailableError),
        ):
            responses.append(response)
            with pytest.raises(error_type) as error:
                host.get_user()
            assert str(error.value).endswith(error_type.remedy) and len(str(error.value)) < 600
            assert TOKEN not in "".join(traceback.format_exception(error.value)) + caplog.text
        assert len(server.requests) == len(responses)  # No client library retries.
        assert all(TOKEN not in f"{request.path}{request.query}" for request in server.requests)


@for_each_kind
def test_malformed_token_is_not_sent(kind):
    with serve_responses(kind, lambda _: Response(200, USER), f"{TOKEN}\nrest") as (host, server):
        with pytest.raises(AuthenticationError) as error:
            host.get_user()
        assert TOKEN not in str(error.value) and not server.requests


@for_each_kind
@pytest.mark.parametrize(
    ("status", "create_headers"),
    [
        (429, lambda reset_time: {"Retry-After": 600}),
        (429, lambda reset_time: {"Retry-After": formatdate(reset_time, usegmt=True)}),
        (403, lambda reset_time: {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset_time}),
        (200, lambda reset_time: {"RateLimit-Remaining": 0, "RateLimit-Reset": reset_time}),
    ],
)
def test_no_request_is_sent_until_the_rate_limit_resets(kind, status, create_headers, monkeypatch):
    reset_time = int(time.time()) + 600
    responses = [Response(200, USER), Response(status, USER, create_headers(reset_time))]
    with serve_responses(kind, lambda _: responses.pop()) as (host, server):
        with contextlib.nullcontext() if status == 200 else pytest.raises(RateLimitedError):
            host.get_user()
        with pytest.raises(RateLimitedError, match="until 20") as error:
            host.get_user()
        assert reset_time <= error.value.retry_at.timestamp() <= time.time() + 600 and len(server.requests) == 1

        class LaterDatetime(datetime):
            @classmethod
            def now(cls, tz=UTC):
                return datetime.now(tz) + timedelta(seconds=601)

        monkeypatch.setattr(transport, "datetime", LaterDatetime)
        assert host.get_user().login == "bot"


@for_each_kind
def test_redirect_is_followed_only_within_the_origin_and_never_turns_a_write_into_a_read(kind):
    redirects = []
    with (
        LoopbackServer(lambda _: Response(200, USER)) as other_server,
        serve_responses(kind, lambda _: redirects.pop() if redirects else Response(200, USER)) as (host, server),
    ):
        redirects.append(Response(307, headers={"Location": "/moved"}))
        assert host.get_user().login == "bot"
        assert server.requests[-1].headers["authorization"] == f"Bearer {TOKEN}"
        redirects.append(Response(307, headers={"Location": other_server.url}))
        with pytest.raises(UnavailableError, match="another origin"):
            host.get_user()
        redirects.append(Response(301, headers={"Location": "/moved"}))
        with pytest.raises(NotFoundError, match="has moved"):
            host.post_comment("acme/project", 1, "Comment")
        assert not other_server.requests


@pytest.mark.parametrize("kind", ["gitlab", "gitea"])  # GitHub's lists have cursors, not links.
def test_paging_link_to_another_origin_is_not_followed(kind):
    def create_response(request):
        if request.query.get("page") == "2":
            return Response(200, [])
        link = f'<{other_server.url}{request.path}?page=2>; rel="next"'
        return Response(200, [{"id": 1, "head": {"label": "other"}}] if kind == "gitea" else [], {"Link": link})

    with (
        LoopbackServer(lambda _: Response(200, [])) as other_server,
        serve_responses(kind, create_response) as (host, server),
    ):
        assert host.find_pull_request("a/b", head_repository="a/b", head_branch="feature") is None
        assert server.requests[-1].query["page"] == "2" and not other_server.requests


@for_each_kind
def test_body_size_is_bounded(kind, monkeypatch):
    monkeypatch.setattr(transport, "MAX_BODY_BYTES", 100_000)
    compressed = Response(200, gzip.compress(b" " * 1_000_000), {"Content-Encoding": "gzip"})
    responses = [compressed, Response(200, itertools.repeat(b" " * 10_000))]
    with serve_responses(kind, lambda _: responses.pop()) as (host, _):
        while responses:
            with pytest.raises(UnavailableError, match="more than 100000 bytes"):
                host.get_user()


@for_each_kind
def test_silent_and_slow_servers_time_out(kind, monkeypatch):
    is_finished = threading.Event()

    def generate_slowly():
        while not is_finished.wait(0.01):
            yield b" "

    responses = [lambda: is_finished.wait() and Response(200, USER), lambda: Response(200, generate_slowly())]
    with serve_responses(kind, lambda _: responses.pop()()) as (host, _), contextlib.ExitStack() as stack:
        stack.callback(is_finished.set)
        for setting, message in (("BODY_TIMEOUT_SECONDS", "did not complete"), ("SOCKET_TIMEOUT_SECONDS", "Timeout")):
            monkeypatch.setattr(transport, setting, 0.1)
            with pytest.raises(UnavailableError, match=message):
                host.get_user()


def test_gitea_reports_a_conflict_only_after_it_persists(monkeypatch):
    data = {"mergeable": False, "draft": False, "merge_base": "old", "html_url": "conflict-test"}
    data |= {"head": {"sha": "head"}, "base": {"sha": "base"}}
    monkeypatch.setattr(gitea_client, "time", SimpleNamespace(monotonic=lambda: 0))
    assert gitea_client.determine_conflict(data) is None
    gitea_client.time.monotonic = lambda: gitea_client.CONFLICT_CONFIRMATION_SECONDS
    assert gitea_client.determine_conflict(data) is True
    assert gitea_client.determine_conflict(data | {"draft": True}) is None
    assert gitea_client.determine_conflict(data | {"head": {"sha": "new"}}) is None


def test_client_libraries_and_django_are_not_imported_with_the_package():
    script = "import sys, tasks.integrations.code_hosts; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"django", "github", "gitlab", "requests"}.isdisjoint(module_names)
