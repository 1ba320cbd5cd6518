"""A write to a process or a socket that has closed reports why it closed, not the failed write."""

import asyncio
import socket
from types import SimpleNamespace

import h11
import pytest
import uvloop

from tasks.git import user_checkouts
from tasks.git.commands import GitError, start_git
from tasks.runner.acp import client, handshake
from tasks.runner.executors.base import ProcessSpec
from tasks.runner.executors.local import LocalExecutor, LocalProcess
from tasks.sandbox.relay import HttpClient, Stream


@pytest.fixture
def exiting_spec(db, tmp_path, monkeypatch):
    """A process whose stdin is closed by the time that `open_streams` returns."""
    open_streams = LocalProcess.open_streams

    async def open_streams_after_exit(process, max_line_bytes):
        reader, writer = await open_streams(process, max_line_bytes)
        await process.exited.wait()
        writer.transport.abort()  # What the event loop does once it has polled the pipe.
        await asyncio.sleep(0)
        return reader, writer

    monkeypatch.setattr(LocalProcess, "open_streams", open_streams_after_exit)
    command = ("sh", "-c", "echo bad option >&2; exit 3")
    return ProcessSpec(command=command, working_directory=tmp_path, variables={}, sandbox=None)


def test_agent_that_exits_before_the_first_request_reports_its_stderr(exiting_spec, monkeypatch):
    monkeypatch.setattr(client.launch_spec, "build_process_spec", lambda *_: exiting_spec)
    monkeypatch.setattr(client, "reload_stored_secrets", lambda: asyncio.sleep(0))
    open_connection = client.Connection
    # The SDK would otherwise see the end of stdout first, and attempt no write.
    monkeypatch.setattr(client, "Connection", lambda *arguments: open_connection(*arguments, listening=False))

    async def start_agent():
        claim = SimpleNamespace(profile=None, confinement=None, task_id="", acp_session_id="")
        agent = client.Agent(claim, LocalExecutor(), "")
        try:
            with pytest.raises(ConnectionError):
                await agent.start_process(None)
        finally:
            await agent.terminate()
        return await agent.get_exit_message()

    assert uvloop.run(start_agent()) == "Exit status 3. bad option"


def test_handshake_with_a_process_that_has_exited_reports_its_stderr(exiting_spec):
    with pytest.raises(handshake.HandshakeError, match=r"exited with status 3 .* bad option"):
        uvloop.run(handshake._exchange_messages(exiting_spec))


@pytest.mark.parametrize("is_tunnel", [False, True])
def test_proxy_delivers_the_response_of_an_upstream_that_has_closed(is_tunnel):
    async def relay_response():
        local_socket, client_socket = socket.socketpair()
        upstream_socket, remote_socket = socket.socketpair()
        stream = Stream(*await asyncio.open_connection(sock=local_socket))
        upstream = Stream(*await asyncio.open_connection(sock=upstream_socket))
        with client_socket, remote_socket:
            upstream.reader.feed_data(b"too large")
            upstream.writer.close()
            await upstream.writer.wait_closed()
            if is_tunnel:
                await HttpClient(stream).open_tunnel(upstream)
            else:
                request = h11.Request(method="POST", target="/", headers=[("Host", "localhost")])
                await HttpClient(stream).forward_request(request, upstream, "/", [("Host", "localhost")])
            stream.writer.close()
            await stream.writer.wait_closed()
            return client_socket.recv(1000)

    assert uvloop.run(relay_response()).endswith(b"too large")


def test_git_that_exits_before_a_ref_transaction_reports_its_stderr(tmp_path, monkeypatch):
    def start_git_and_wait(*arguments):
        process = start_git(*arguments)
        process.wait()
        return process

    monkeypatch.setattr(user_checkouts, "start_git", start_git_and_wait)
    with pytest.raises(GitError, match="not a git repository"):  # noqa: SIM117
        with user_checkouts._lock_ref(tmp_path, "refs/heads/main", "", "1" * 40, "Land"):
            pass
