"""Deciding a sandbox's requests to hosts that its settings do not list."""

import asyncio
import time
from contextlib import suppress
from typing import override
from uuid import UUID

from kandev.core.errors import NotFound
from tasks.lifecycle.dispatch import host_reports
from tasks.lifecycle.dispatch.host_reports import HostDecision
from tasks.runner.pending_permissions import PendingPermissions
from tasks.runner.run_context import call_with_retry
from workflows.sandbox_settings import format_host

DECISION_CACHE_SECONDS = 5  # A package manager opens hundreds of connections.
MAX_TRACKED_HOSTS = 200
MAX_REPORTED_HOSTS = 20


class HostRequests:
    """The requests of one process. It implements `HostAuthority`."""

    def __init__(
        self, task_id: UUID, pending_permissions: PendingPermissions, reviewer_profile_id: UUID | None = None
    ) -> None:
        self._reviewer_profile_id = reviewer_profile_id
        self._task_id, self._pending_permissions = task_id, pending_permissions
        self._decisions: dict[str, tuple[asyncio.Future[HostDecision], float]] = {}
        self._reported_hosts: set[str] = set()
        self._missed_requests: dict[str, UUID] = {}  # By host, the questions whose answer no connection has received.
        self.waiting_connection_count = 0

    async def request_access(self, name: str) -> str:
        if name not in self._decisions and len(self._decisions) >= MAX_TRACKED_HOSTS:
            return f"The Kandev sandbox refuses {name}: this process has asked for {MAX_TRACKED_HOSTS} hosts."
        if name not in self._decisions or self._decisions[name][1] < time.monotonic():
            call = call_with_retry(host_reports.request_host, self._task_id, name, self._reviewer_profile_id)
            request = asyncio.ensure_future(call)
            self._decisions[name] = request, time.monotonic() + DECISION_CACHE_SECONDS
        decision = await asyncio.shield(self._decisions[name][0])
        is_granted: bool | None = decision.is_granted
        if decision.question_id:
            self._missed_requests[name] = decision.question_id
            self.waiting_connection_count += 1
            try:
                is_granted = await self._pending_permissions.wait_for_answer(decision.question_id)
            finally:
                self.waiting_connection_count -= 1
            self._decisions.pop(name, None)
        self._missed_requests.pop(name, None)
        return "" if is_granted else f"The Kandev sandbox refuses {name}: {decision.refusal}"

    def pop_has_missed_answer(self) -> bool:
        """Whether a request since the last call has no answer yet, or got it after its client had given up."""
        has_missed_answer = bool(self._missed_requests)
        self._missed_requests.clear()
        return has_missed_answer

    async def report_private_host(self, name: str, port: int) -> str:
        host = format_host(name, port)
        reason = f"The Kandev sandbox refuses {host}, a private address. Staff can list it in sandbox.allowed_hosts."
        if host not in self._reported_hosts and len(self._reported_hosts) < MAX_REPORTED_HOSTS:
            self._reported_hosts.add(host)
            await call_with_retry(host_reports.record_refusal, self._task_id, reason)
        return reason

    async def wait_for_grant(self) -> bool:
        """Wait for the answers that the process has missed, and return whether one is a grant."""
        return any(
            await asyncio.gather(*map(self._pending_permissions.wait_for_answer, self._missed_requests.values()))
        )

    async def withdraw_requests(self) -> None:
        if question_ids := set(self._missed_requests.values()):
            with suppress(NotFound):
                await call_with_retry(host_reports.withdraw_requests, self._task_id, question_ids)


class GrantedHosts(HostRequests):
    """For a preview. It asks nobody, because an open request would hold the task's step."""

    @override
    async def request_access(self, name: str) -> str:
        if await call_with_retry(host_reports.is_host_granted, self._task_id, name):
            return ""
        return f"The Kandev sandbox refuses {name}: a preview reaches only the hosts that its task is allowed."
