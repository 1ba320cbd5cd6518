"""The two servers that the benchmarks can drive."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.bench.benchmark_server import BenchmarkServer
from tests.support.server import wait_until

ORIGINAL_PACKAGE = "@kdlbs/runtime-linux-x64@0.95.1"
ORIGINAL_BUNDLE = Path.home() / ".cache" / "kandev-original-0.95.1" / "package"


def isolate_network():
    """Install the original, then run this program again with loopback as its only network.

    The original checks for updates at start and has no switch for that.
    """
    if os.environ.get("BENCH_ISOLATED"):
        return
    OriginalServer.install_bundle()
    os.environ["BENCH_ISOLATED"] = "1"
    shell_script = 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"'
    command = [sys.executable, "-u", "-m", __package__, *sys.argv[1:]]
    sys.exit(subprocess.call(["unshare", "-n", "sh", "-c", shell_script, "sh", *command]))


class ProjectServer(BenchmarkServer):
    """This checkout. With DATABASE_URL set, it uses a new database on that PostgreSQL."""

    def __init__(self, directory):
        super().__init__(directory)
        del self.environment["KANDEV_RETRY_SECONDS"]
        self.environment |= {"PATH": "/usr/bin:/bin", "KANDEV_MAX_AGENTS": "64"}
        self.board_headers = {}

    def get_default_sandbox(self):
        return {"writable_paths": [str(self.agent_log_path)]}

    def sign_in_to_board(self):
        sign_in_path = urlsplit(self.run_command("signin").strip()).path
        cookies = self.send_request("GET", sign_in_path)[0].headers.get_all("Set-Cookie")
        self.board_headers = {"Cookie": "; ".join(cookie.partition(";")[0] for cookie in cookies)}


class OriginalServer(BenchmarkServer):
    """The original's release binary, from its makers' npm package."""

    repository_fields = {"source_type": "local", "pull_before_worktree": False}

    def __init__(self, directory):
        super().__init__(directory)
        self.environment = {
            "PATH": f"{ORIGINAL_BUNDLE}/bin:/usr/bin:/bin",
            "HOME": str(self.directory),
            "TMPDIR": str(self.directory),
            "SHELL": "/bin/sh",
            "KANDEV_HOME_DIR": str(self.data_directory),
            "KANDEV_BUNDLE_DIR": str(ORIGINAL_BUNDLE),
            "KANDEV_DOCKER_ENABLED": "false",
            "KANDEV_MOCK_AGENT": "only",
            **dict.fromkeys(
                ("KANDEV_SERVER_HOST", "AGENTCTL_LISTEN_HOST", "KANDEV_AGENT_STANDALONE_HOST"), "127.0.0.1"
            ),
        }

    @staticmethod
    def install_bundle():
        if ORIGINAL_BUNDLE.exists():
            return
        cache_directory = ORIGINAL_BUNDLE.parent
        cache_directory.mkdir(parents=True, exist_ok=True)
        output = subprocess.check_output(["npm", "pack", "--silent", ORIGINAL_PACKAGE], cwd=cache_directory, text=True)
        subprocess.check_call(["tar", "xzf", output.split()[-1]], cwd=cache_directory)
        shim = ORIGINAL_BUNDLE / "bin" / "mock-agent"  # The only agent that it starts with KANDEV_MOCK_AGENT=only.
        shim.write_text('#!/bin/sh\nexec sh "$HOME/agent.sh"\n')
        shim.chmod(0o755)

    def create_token(self):
        """The original requires no authentication."""

    def build_start_command(self):
        (self.directory / "agent.sh").write_text("exec " + " ".join(self.agent_command))
        return [str(ORIGINAL_BUNDLE / "bin" / "kandev"), "--headless", "--port", str(self.port)]

    def create_default_profile(self):
        def list_mock_profiles():
            agents = self.call_api("GET", "/agents")["agents"]
            return [
                profile["id"]
                for agent in agents
                if agent["name"] == "mock-agent"
                for profile in agent.get("profiles") or ()
            ]

        return wait_until(list_mock_profiles, 30)[0]

    def get_agent_task_fields(self):
        executors = self.call_api("GET", "/executors")["executors"]
        return {"executor_id": next(executor["id"] for executor in executors if executor["type"] == "worktree")}
