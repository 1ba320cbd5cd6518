"""The live agent processes: at most `KANDEV_MAX_AGENTS`. An idle one is evicted when a new one needs its slot."""

import asyncio
import time
from collections.abc import Container
from contextlib import suppress

from django.conf import settings

from kandev.core.errors import NotFound
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.acp.client import Agent
from tasks.runner.executors.base import Executor
from tasks.runner.run_context import call_with_retry


class AgentPool:
    def __init__(self, executor: Executor, server_url: str) -> None:
        self._executor, self._server_url = executor, server_url
        self._process_slots = asyncio.Semaphore(settings.KANDEV_MAX_AGENTS)
        self.agents: dict[str, Agent] = {}  # By token hash.
        self.evictions: dict[Agent, asyncio.Task[None]] = {}

    def get_live_token_hashes(self) -> set[str]:
        return {token_hash for token_hash, agent in self.agents.items() if agent.is_alive}

    def acquire_agent(self, claim: TurnClaim) -> Agent:
        """The session's live agent or, if `claim.token` is set, a new one that the caller must start."""
        if claim.token:
            for agent in list(self.agents.values()):
                if agent.claim.ordering_key == claim.ordering_key or not agent.is_alive:
                    self._evict_agent(agent)
            idle_agents = [agent for agent in self.agents.values() if agent.idle_since is not None]
            if idle_agents and len(self.agents) >= settings.KANDEV_MAX_AGENTS:
                self._evict_agent(min(idle_agents, key=lambda agent: agent.idle_since or 0))
            self.agents[claim.token_hash] = Agent(claim, self._executor, self._server_url)
        agent = self.agents[claim.token_hash]
        agent.open_turn_count += 1
        agent.idle_since = None
        return agent

    def release_agent(self, agent: Agent) -> None:
        """The agent's next turn may have been claimed before this one is released, and then it is not idle."""
        agent.open_turn_count -= 1
        if not agent.open_turn_count:
            agent.listener, agent.idle_since = None, time.monotonic()

    async def acquire_process_slot(self, agent: Agent) -> None:
        """Wait for a slot, and until no earlier process of the task can write to its files or its conversation."""
        key = agent.claim.ordering_key
        if evictions := [eviction for evicted, eviction in self.evictions.items() if evicted.claim.ordering_key == key]:
            await asyncio.wait(evictions)
        await self._process_slots.acquire()
        agent.on_terminated = self._process_slots.release

    def evict_idle_agents(self, checked_token_hashes: Container[str], valid_token_hashes: Container[str]) -> None:
        """Evict the idle agents that have exited, have exceeded `KANDEV_IDLE_SECONDS`, or have a revoked token."""
        for token_hash, agent in list(self.agents.items()):
            if agent.idle_since is not None:
                is_expired = time.monotonic() - agent.idle_since > settings.KANDEV_IDLE_SECONDS
                is_revoked = token_hash in checked_token_hashes and token_hash not in valid_token_hashes
                if is_expired or is_revoked or not agent.is_alive:
                    self._evict_agent(agent)

    async def terminate_agents(self) -> None:
        await asyncio.gather(*(agent.terminate() for agent in (*self.agents.values(), *self.evictions)))

    def _evict_agent(self, agent: Agent) -> None:
        del self.agents[agent.claim.token_hash]
        self.evictions[agent] = asyncio.create_task(self._finish_eviction(agent))

    async def _finish_eviction(self, agent: Agent) -> None:
        claim = agent.claim
        try:
            await agent.terminate()
            with suppress(NotFound):
                await call_with_retry(run_reports.release_process, claim.task_id, claim.session_id, claim.token_hash)
        finally:
            del self.evictions[agent]
