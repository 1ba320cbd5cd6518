"""Installs the release whose data must stay usable, from this repository's history."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from tests.support.server import DEPRECATIONS_AS_ERRORS, MANAGE_PY, Server, wait_until

PREVIOUS_COMMIT = "a26ed805ba44b6905376a14ba6e123c39b9b3b0f"
CACHE_DIRECTORY = Path.home() / ".cache" / "kandev-django"


def install_previous_release():
    """Return the path of its `kandev-manage`, in a virtual environment that is cached per commit and interpreter."""
    venv = CACHE_DIRECTORY / f"release-{PREVIOUS_COMMIT[:7]}-{sys.implementation.cache_tag}"
    marker = venv / "installed"  # Written last, so that an interrupted installation is repeated.
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{venv}.lock"):
        if not (marker.exists() and (venv / "bin" / "python").exists()):
            with TemporaryDirectory() as directory:
                source_directory = _export_previous_commit(Path(directory))
                subprocess.check_call([sys.executable, "-m", "venv", "--clear", venv])
                pip_install = [venv / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
                subprocess.check_call([*pip_install, "-c", "constraints.txt", ".[postgres]"], cwd=source_directory)
            marker.touch()
    return venv / "bin" / "kandev-manage"


def _export_previous_commit(directory):
    archive, source_directory = directory / "source.tar", directory / "source"
    result = subprocess.run(["git", "archive", "--output", archive, PREVIOUS_COMMIT], cwd=MANAGE_PY.parent)
    assert result.returncode == 0, f"Cannot export {PREVIOUS_COMMIT}. In a shallow clone, run `git fetch --unshallow`."
    shutil.unpack_archive(archive, source_directory)
    return source_directory


class UpgradableServer(Server):
    """Runs the previous release until `start_current_release` is called."""

    fails_on_deprecation = False
    uses_template_database = False
    uses_fork_server = False

    def __init__(self, directory, **environment):
        super().__init__(directory, **environment)
        self.manage_command = [str(install_previous_release())]

    def get_default_sandbox(self):
        """The previous release has no such field, and the upgrade gives its profiles the default."""
        return {}

    def start_current_release(self):
        """Start this checkout on the same data directory, database and port, with an empty log."""
        (self.directory / "server.log").rename(self.directory / "previous-release.log")
        self.manage_command, self.fails_on_deprecation = Server.manage_command, True
        self.environment["PYTHONWARNINGS"] = DEPRECATIONS_AS_ERRORS
        self.start()

    def assert_no_logged_errors(self):
        log = self.read_log()
        assert not re.search(r"^\S+ \S+ (WARNING|ERROR|CRITICAL) |^Traceback", log, re.MULTILINE), log


def wait_for_conversion(server, task):
    """Wait for the run that gives a linked worktree of the previous release a git directory of its own."""
    wait_until(
        lambda: any(run["kind"] == "setup" and run["ended_at"] for run in server.list_history(task, "runs")),
        timeout=60,
        explain=lambda: server.format_task_history(task),
    )
