"""Testing a profile outside any task: its process must answer ACP's `initialize`. No session is opened."""

import asyncio
import json
from contextlib import suppress

from kandev.core.text import truncate_text
from tasks.runner.acp import launch_spec
from tasks.runner.acp.client import PROTOCOL_VERSION
from tasks.runner.acp.line_reader import MAX_LINE_BYTES, MessageLineReader
from tasks.runner.acp.messages import Json, format_value
from tasks.runner.executors.base import Process, ProcessSpec
from tasks.runner.executors.sandbox import SandboxExecutor
from tasks.runner.run_context import UserActionRequiredError
from tasks.runner.temporary_confinement import create_temporary_confinement
from workflows.models import AgentProfile
from workflows.sandbox_settings import SandboxSettings

TIMEOUT_SECONDS = 30.0
EXIT_TIMEOUT_SECONDS = 0.5
MAX_OUTPUT_LENGTH = 500
_REQUEST: Json = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}},
}


class HandshakeError(Exception):
    """The message is for a user, and has no secret in it."""


def run_handshake(profile: AgentProfile) -> str:
    """Return the name that the agent reports, if any. Blocks for up to `TIMEOUT_SECONDS`. `profile` may be unsaved."""
    with create_temporary_confinement(SandboxSettings.combine(profile.sandbox)) as confinement:
        try:
            reply = asyncio.run(_exchange_messages(launch_spec.build_process_spec(profile, confinement, "", "", None)))
        except UserActionRequiredError:  # This host has no sandbox, which is no fault of the agent. Its task says so.
            return ""
    if not isinstance(result := reply.get("result"), dict):
        error_text = truncate_text(format_value(reply.get("error")), MAX_OUTPUT_LENGTH)
        raise HandshakeError(f"It answered with an error: {error_text}")
    if result.get("protocolVersion") != PROTOCOL_VERSION:
        raise HandshakeError(f"It does not support ACP version {PROTOCOL_VERSION}.")
    info = result.get("agentInfo")
    return format_value(info.get("title") or info.get("name")) if isinstance(info, dict) else ""


async def _exchange_messages(spec: ProcessSpec) -> Json:
    try:
        process = SandboxExecutor().start_process(spec, is_interactive=True)
    except OSError as error:
        raise HandshakeError(f"{spec.command[0]} cannot be run: {error.strerror}.") from None
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            if reply := await _request_initialize(process):
                return reply
        with suppress(TimeoutError):
            await asyncio.wait_for(process.exited.wait(), EXIT_TIMEOUT_SECONDS)
        ending = "closed its output" if process.exit_status is None else f"exited with status {process.exit_status}"
        problem = f"It {ending} without answering over ACP."
    except TimeoutError:
        problem = f"It did not answer over ACP within {TIMEOUT_SECONDS:g} seconds. It may need an option such as --acp."
    except ConnectionError as error:
        problem = str(error)
    finally:
        await process.terminate()
    raise HandshakeError(f"{problem} {(await process.read_output_tail())[-MAX_OUTPUT_LENGTH:]}".strip())


async def _request_initialize(process: Process) -> Json | None:
    """Return the reply, or None if the output ends without one."""
    reader, writer = await process.open_streams(MAX_LINE_BYTES)
    with suppress(ConnectionError):  # It has exited, which the caller reports with its output.
        writer.write(json.dumps(_REQUEST).encode() + b"\n")
    line_reader = MessageLineReader(reader)
    with suppress(asyncio.IncompleteReadError):
        while line := await line_reader.readuntil(b"\n"):
            with suppress(ValueError, RecursionError):
                message: Json = json.loads(line)
                if message.get("id") == _REQUEST["id"] and "method" not in message:
                    return message
    return None
