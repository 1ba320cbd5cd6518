"""Running a setup script, a check or a hook in the task's sandbox."""

from collections.abc import Mapping
from pathlib import Path
from uuid import UUID

from tasks.confinement import TaskPath
from tasks.runner.executors.base import Executor, SandboxSpec
from tasks.runner.executors.scripts import ScriptResult, run_script
from tasks.runner.host_requests import HostRequests
from tasks.runner.pending_permissions import PendingPermissions
from tasks.sandbox.gateway import NetworkSpec
from tasks.worktree_spec import CheckoutSpec


class TaskScripts:
    def __init__(
        self,
        executor: Executor,
        pending_permissions: PendingPermissions,
        requests_class: type[HostRequests] = HostRequests,
    ) -> None:
        self._requests_class = requests_class
        self._executor, self._pending_permissions = executor, pending_permissions

    async def run_script(
        self,
        script: str,
        directory: Path,
        checkout: CheckoutSpec | None,
        task_id: UUID | None,
        timeout: float,
        *,
        variables: Mapping[str, str] = frozendict(),
        reads_repository: bool = False,
    ) -> ScriptResult:
        """A client gives up long before a person answers. So a script that fails after a request is run again once
        that is granted.
        """
        assert isinstance(directory, TaskPath)
        confinement, repository = directory.confinement, str(checkout.repository) if checkout else ""
        variables = {"KANDEV_TASK_ID": str(task_id or ""), "KANDEV_REPOSITORY": repository, **variables}
        if not confinement.settings.enabled:
            return await run_script(self._executor, script, directory, variables, timeout, None)
        earlier_output = ""
        while True:
            requests = self._requests_class(task_id, self._pending_permissions) if task_id else None
            sandbox = SandboxSpec(
                confinement=confinement,
                network=NetworkSpec(allowed_hosts=confinement.settings.allowed_hosts, authority=requests),
                readable_paths=(repository,) if reads_repository else (),
            )
            result = await run_script(self._executor, script, directory, variables, timeout, sandbox)
            if requests and result.passed:
                await requests.withdraw_requests()
            if not requests or result.passed or not await requests.wait_for_grant():
                return result if result.passed else result._replace(output=earlier_output + result.output)
            earlier_output = f"{result.output[-1000:]}\n(It was run again, after a host was allowed.)\n"
