"""Running a shell script through an executor, with a timeout."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kandev.core.db.encrypted_field import reload_stored_secrets
from tasks.runner.executors.base import Executor, ProcessSpec, SandboxSpec


class ScriptResult(NamedTuple):
    passed: bool  # The script exited with status 0 before the timeout.
    output: str  # The end of its stdout and stderr, followed by the reason if it failed.


async def run_script(
    executor: Executor,
    script: str,
    working_directory: Path,
    variables: Mapping[str, str],
    timeout: float,
    sandbox: SandboxSpec | None,
) -> ScriptResult:
    """`script` is trusted: only staff users can write one. `timeout` is in seconds."""
    spec = ProcessSpec(
        command=("/bin/sh", "-c", script), working_directory=working_directory, variables=variables, sandbox=sandbox
    )
    process = executor.start_process(spec, is_interactive=False)
    failure_reason = ""
    try:
        await process.capture_output()
        await asyncio.wait_for(process.exited.wait(), timeout)
    except TimeoutError:
        failure_reason = f"(stopped after {timeout:g} seconds)"
    finally:
        await asyncio.shield(process.terminate())
    if not failure_reason and process.exit_status:
        failure_reason = f"(exit status {process.exit_status})"
    await reload_stored_secrets()
    return ScriptResult(not failure_reason, f"{await process.read_output_tail()}\n{failure_reason}".strip())
