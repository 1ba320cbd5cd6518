"""The client of `fork_server.py`. As a script, it stands in for the process of a command that a test or a tool spawns.

Usage: forked_process.py SOCKET_PATH PYTHON SCRIPT [ARGUMENT...]
"""

import json
import os
import signal
import socket
import sys
import threading
import time
lazy import subprocess

POLL_SECONDS = 0.02


class ForkedProcess:
    """Runs `[sys.executable, script, *arguments]`, with the part of `subprocess.Popen` that the tests use.

    /proc shows the fork server's command line and environment for this process. It is killed if this object is freed.
    """

    def __init__(self, socket_path, command, *, env, stdin, stdout, stderr, cwd=None, start_new_session=False):
        self.args, self.returncode, self.lock = command, None, threading.RLock()
        self.connection = socket.socket(socket.AF_UNIX)
        self.connection.connect(socket_path)
        cwd = cwd or os.getcwd()  # noqa: PTH109
        request = {"command": command, "env": env, "cwd": cwd, "start_new_session": start_new_session}
        self.pid = self._send_request(request, [stream.fileno() for stream in (stdin, stdout, stderr)])

    def _send_request(self, request, descriptors=()):
        socket.send_fds(self.connection, [json.dumps(request, default=os.fspath).encode()], descriptors)
        response = self.connection.recv(64)
        assert response, "The fork server has exited. See its stderr."
        return json.loads(response)

    def poll(self):
        """The process is reaped only here, so its pid cannot be reused while `returncode` is None."""
        with self.lock:
            if self.returncode is None:
                self.returncode = self._send_request("poll")
                if self.returncode is not None:
                    self.connection.close()
            return self.returncode

    def wait(self, timeout=None):
        start_time = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() > start_time + timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(POLL_SECONDS)
        return self.returncode

    def send_signal(self, signal_number):
        with self.lock:
            if self.returncode is None:
                os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def main():
    streams = {"stdin": sys.stdin, "stdout": sys.stdout, "stderr": sys.stderr}
    process = ForkedProcess(sys.argv[1], sys.argv[2:], env=dict(os.environ), **streams)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _: process.send_signal(number))
    returncode = process.wait()
    sys.exit(128 - returncode if returncode < 0 else returncode)


if __name__ == "__main__":
    main()
