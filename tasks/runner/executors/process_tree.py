"""Finding and killing every descendant of a local process, even after a `kill -9` of the runner. All calls block.

An agent's shell commands get their own process groups and may be orphaned, so neither the group nor the parent links
identify them all. Each process therefore inherits a marker in its environment, and a pid file lists the runner's
descendants, for those that clear their environment.
"""

import json
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from django.conf import settings

from tasks.process_environment import MARKER_VARIABLE, build_marker, get_owner_id

type ProcessSet = set[psutil.Process]
GRACE_SECONDS = 0.4
EXIT_POLL_SECONDS = 0.01


class ProcessTracker:
    def __init__(self) -> None:
        self._preexisting_processes: ProcessSet = set()  # Older than anything that this runner started.
        self._ancestor_pids: dict[psutil.Process, int] = {}
        self._assignment_lock = threading.Lock()
        self.has_appended = False  # Since the pid file was last rewritten.

    def refresh_process_table(self) -> None:
        """Call every few seconds, so that no pid in psutil's cache is reused between two refreshes."""
        list(psutil.process_iter())

    def write_pid_file(self) -> None:
        """Omit the children that existed before the runner started: it must not kill those."""
        entries, self.has_appended = [], False
        for process in set(psutil.Process().children(recursive=True)) - self._preexisting_processes:
            with suppress(psutil.Error):
                entries.append((process.pid, process.create_time()))
        with suppress(OSError):  # On a full disk, the markers alone identify the processes.
            _get_pid_file_path().write_text(json.dumps(entries))

    def append_to_pid_file(self, process: psutil.Process) -> None:
        """macOS may hide the marker in a process's environment, so a new process is recorded at once."""
        self.has_appended = True
        with suppress(OSError, psutil.Error), _get_pid_file_path().open("a") as file:
            file.write(f"\n{json.dumps([(process.pid, process.create_time())])}")

    def kill_orphan_processes(self) -> None:
        """Kill the processes that are in the pid file or have a marker of this data directory."""
        find_processes = partial(self.find_processes, marker=build_marker())
        kill_processes(find_processes(_read_pid_file()), find_processes)
        _get_pid_file_path().unlink(missing_ok=True)
        self._preexisting_processes.update(psutil.process_iter())

    def list_descendants(self, pid: int) -> ProcessSet:
        """Those of a child of the runner, as of the last `assign_new_processes`."""
        return {process for process, ancestor_pid in self._ancestor_pids.items() if ancestor_pid == pid != process.pid}

    def assign_new_processes(self) -> None:
        """Find the child of the runner that each process descends from. That is read once: a sandbox cannot be left."""
        with self._assignment_lock:
            processes = {process.pid: process for process in psutil.process_iter()}
            known = {pid: self._ancestor_pids[item] for pid, item in processes.items() if item in self._ancestor_pids}
            parent_pids = {}
            for pid in processes.keys() - known.keys():
                with suppress(psutil.Error):
                    parent_pids[pid] = 0 if processes[pid] in self._preexisting_processes else processes[pid].ppid()
            for pid in parent_pids:
                ancestor = pid
                while (
                    ancestor in parent_pids
                    and ancestor not in known
                    and parent_pids[ancestor] not in (os.getpid(), ancestor)
                ):
                    ancestor = parent_pids[ancestor]
                if ancestor in known or ancestor in parent_pids or not ancestor:  # Otherwise its parent has just ended.
                    known[pid] = known.get(ancestor, ancestor)
            self._ancestor_pids = {processes[pid]: ancestor for pid, ancestor in known.items()}

    def find_processes(
        self, known_processes: Iterable[psutil.Process], marker: str, session_id: int | None = None
    ) -> ProcessSet:
        """`known_processes`, those in the session or whose marker starts with `marker`, and all their descendants."""
        matches = list(filter(is_alive, known_processes))
        children_by_pid: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        for process in psutil.process_iter():  # psutil caches these, so a preexisting process costs no system call.
            with suppress(psutil.Error, OSError):
                if process not in self._preexisting_processes:
                    children_by_pid[process.ppid()].append(process)
                    is_in_session = os.getsid(process.pid) == session_id
                    if is_in_session or process.environ().get(MARKER_VARIABLE, "").startswith(marker):
                        matches.append(process)
        current_process = psutil.Process()
        excluded = {current_process, *current_process.parents()}  # They have a marker if an agent started this runner.
        matches = [process for process in matches if process not in excluded]
        for process in matches:
            matches += children_by_pid.pop(process.pid, ())
        return set(filter(is_alive, set(matches) - excluded))


def kill_processes(processes: ProcessSet, find_processes: Callable[[ProcessSet], ProcessSet]) -> None:
    """Send SIGTERM first, so that git removes its lock files. Search again after each signal: a process may fork."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        if not processes:
            return
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(signal_number)  # psutil raises if the pid has been reused.
        for _ in range(round(GRACE_SECONDS / EXIT_POLL_SECONDS)):
            if not any(map(is_alive, processes)):
                break
            time.sleep(EXIT_POLL_SECONDS)
        processes = find_processes(processes)


def _get_pid_file_path() -> Path:
    return Path(settings.DATA_DIR) / f"processes-{get_owner_id()}.json"


def _read_pid_file() -> list[psutil.Process]:
    processes = []
    with suppress(OSError, ValueError):
        lines = filter(None, _get_pid_file_path().read_text().splitlines())
        for pid, create_time in (entry for line in lines for entry in json.loads(line)):
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).create_time() == create_time:
                    processes.append(process)
    return processes


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
