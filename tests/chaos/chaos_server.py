"""A real `serve` whose REST client retries across crashes, and whose agents write a log."""

import http.client
import json
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from kandev.demo import scripted_agent
from tests.support.server import Server

AGENT_SCRIPT = Path(__file__).with_name("agent.py")


class ChaosServer(Server):
    agent_command = [sys.executable, "-I", "-S", str(AGENT_SCRIPT), str(Path(scripted_agent.__file__).parent)]
    retry_timeout_seconds = 120

    def __enter__(self):
        self.retry_counts = Counter()  # By HTTP status or exception name.
        super().__enter__()
        self.agent_log_path = self.directory / "agents.jsonl"
        self.agent_log_path.touch()
        self.call_api("PATCH", f"/agent-profiles/{self.profile}", {"env_vars": {"AGENT_LOG": str(self.agent_log_path)}})
        return self

    def call_api(self, method, path, body=None, headers=None):
        """Retry after a connection error or a 5xx status. An acknowledged request must be durable without a retry."""
        start_time = time.monotonic()
        while True:
            try:
                status, content = self.request(method, f"/api/v1{path}", body, headers)
            except (OSError, http.client.HTTPException) as error:
                status, content = type(error).__name__, error
            if isinstance(status, int) and status < 500:
                assert status < 300, (method, path, status, content)
                return content
            assert time.monotonic() < start_time + self.retry_timeout_seconds, (method, path, status, content)
            self.retry_counts[status] += 1
            time.sleep(0.25)

    def read_agent_log(self):
        """Return the log's entries by task id."""
        entries = defaultdict(list)
        for line in self.agent_log_path.read_text().splitlines():
            entry = json.loads(line)
            entries[entry["task"]].append(entry)
        return entries

    def find_agent_processes(self):
        """Return this server's live agent processes and their descendants."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("AGENT_LOG") == str(self.agent_log_path)
        ]
