"""The first process in a sandbox. Its stdin is a Unix socket to the server, which sends it one `marshal`ed message.

It applies the limits, binds the listed ports on the sandbox's loopback, and hands those sockets to the server, so that
no relay process stays inside. Only a preview keeps a process, which connects to its port and hands over each socket.
Then it becomes the message's command or, without one, starts commands on request.
Every launch waits for its imports, so it uses the C modules behind `os`, `socket` and `signal`.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import resource
import select
import sys
lazy from typing import Any

LENGTH_BYTES = 8
DESCRIPTOR_BYTES = 4
MAX_DESCRIPTORS = 4
CONNECT_TIMEOUT_SECONDS = 5
_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)


def receive_message(control: _socket.socket) -> tuple[dict[str, Any], list[int]]:
    """The message is empty once the server has closed the socket."""
    header, ancillary, _, _ = control.recvmsg(LENGTH_BYTES, _socket.CMSG_SPACE(MAX_DESCRIPTORS * DESCRIPTOR_BYTES))
    descriptors = [descriptor for _, _, data in ancillary for descriptor in memoryview(data).cast("i")]
    for descriptor in descriptors:
        posix.set_inheritable(descriptor, False)
    length = int.from_bytes(header)
    payload = control.recv(length, _socket.MSG_WAITALL) if length else b""
    return marshal.loads(payload) if length and len(payload) == length else {}, descriptors


def apply_limits(max_threads: int) -> None:
    if sys.platform == "linux":  # Elsewhere, the limit would count all of the user's processes.
        current_limit, _ = resource.getrlimit(resource.RLIMIT_NPROC)
        limit = max_threads if current_limit == resource.RLIM_INFINITY else min(max_threads, current_limit)
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        score_file = posix.open("/proc/self/oom_score_adj", posix.O_WRONLY)
        posix.write(score_file, b"1000")  # If memory runs out, the kernel kills these processes before the server.
        posix.close(score_file)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def send_listeners(control: _socket.socket, ports: list[int]) -> None:
    """The reply also tells the server that the sandbox works."""
    listeners = []
    for port in ports:
        listener = _socket.socket()
        try:
            listener.bind(("127.0.0.1", port))
        except OSError:  # It is privileged, or the sandbox shares the host's loopback and the service itself has it.
            continue
        listener.listen(128)
        listeners.append(listener)
    data = b"".join(listener.fileno().to_bytes(DESCRIPTOR_BYTES, sys.byteorder) for listener in listeners)
    control.sendmsg([b"\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, data)] if data else [])
    for listener in listeners:
        listener.close()


def serve_connections(control: _socket.socket, port: int) -> None:
    """Answer each socket that arrives on `control` with a connection to `port`, until the server closes `control`."""
    while ancillary := control.recvmsg(1, _socket.CMSG_SPACE(DESCRIPTOR_BYTES))[1]:
        reply = _socket.socket(fileno=memoryview(ancillary[0][2]).cast("i")[0])
        for family, address in ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1")):
            try:
                connection = _socket.socket(family)  # It is closed when the next one replaces it.
                connection.settimeout(CONNECT_TIMEOUT_SECONDS)
                connection.connect((address, port))
                descriptor = connection.fileno().to_bytes(DESCRIPTOR_BYTES, sys.byteorder)
                reply.sendmsg([b"\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
                connection.close()
                break
            except OSError:
                continue
        reply.close()


def start_connector(descriptor: int, port: int) -> None:
    """It forks twice, so that the command has no child that it did not start."""
    if pid := posix.fork():
        posix.waitpid(pid, 0)
        return
    try:
        if not posix.fork():
            posix.closerange(0, descriptor)
            serve_connections(_socket.socket(fileno=descriptor), port)
    finally:
        posix._exit(0)


def execute_command(message: dict[str, Any], stdin: int) -> None:
    posix.dup2(stdin, 0)
    for number in _IGNORED_BY_PYTHON:
        _signal.signal(number, _signal.SIG_DFL)
    try:
        posix.chdir(message["directory"])
        posix.execve(message["program"], message["command"], message["environment"])
    except OSError as error:
        sys.exit(f"{message['program']} cannot be run in the sandbox: {error}. Check sandbox.readable_paths.")


class CommandServer:
    """A request has four descriptors: the standard streams, and a socket that takes the exit status.

    If the server closes that socket, or dies, the command is terminated.
    """

    def __init__(self, control: _socket.socket) -> None:
        self._control: _socket.socket | None = control
        self._status_sockets: dict[int, int] = {}  # By pid.
        self._terminated_pids: set[int] = set()

    def serve_requests(self) -> None:
        wakeup_reader, wakeup_writer = posix.pipe()
        posix.set_blocking(wakeup_writer, False)
        _signal.set_wakeup_fd(wakeup_writer)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        while self._control or self._status_sockets:
            pids = {socket: pid for pid, socket in self._status_sockets.items() if pid not in self._terminated_pids}
            control = [self._control.fileno()] if self._control else []
            ready, _, _ = select.select([wakeup_reader, *control, *pids], [], [])
            for descriptor in pids.keys() & ready:
                self._terminated_pids.add(pids[descriptor])
                send_signal(-pids[descriptor], _signal.SIGTERM)
            if wakeup_reader in ready:
                posix.read(wakeup_reader, 4096)
                self._reap_children()
            if self._control and control[0] in ready:
                self._start_command(*receive_message(self._control))

    def _start_command(self, message: dict[str, Any], descriptors: list[int]) -> None:
        if not message:
            self._control = None
            return
        *streams, status_socket = descriptors
        actions = [(posix.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        command, environment = message["command"], message["environment"]
        try:
            pid = posix.posix_spawn(
                command[0], command, environment, file_actions=actions, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON
            )
            self._status_sockets[pid] = status_socket
        except OSError as error:
            posix.write(streams[2], str(error).encode())
            report_status(status_socket, 127)
        for stream in streams:
            posix.close(stream)

    def _reap_children(self) -> None:
        while (child := wait_for_child())[0]:
            pid, wait_status = child
            if (status_socket := self._status_sockets.pop(pid, None)) is not None:
                self._terminated_pids.discard(pid)
                # A filter may have left a process. As pid 1 of a namespace, -1 stands for all others in the sandbox.
                send_signal(-1 if posix.getpid() == 1 and not self._status_sockets else -pid, _signal.SIGKILL)
                report_status(status_socket, posix.waitstatus_to_exitcode(wait_status))


def wait_for_child() -> tuple[int, int]:
    try:
        return posix.waitpid(-1, posix.WNOHANG)
    except ChildProcessError:
        return 0, 0


def send_signal(pid: int, number: int) -> None:
    try:
        posix.kill(pid, number)
    except OSError:
        return


def report_status(status_socket: int, exit_status: int) -> None:
    try:
        posix.write(status_socket, bytes([exit_status & 0xFF]))
    except OSError:
        pass
    finally:
        posix.close(status_socket)


def main() -> None:
    control = _socket.socket(fileno=posix.dup(0))
    message, descriptors = receive_message(control)
    if message:
        apply_limits(message["max_threads"])
        send_listeners(control, message["ports"])
        if port := message.get("service_port"):
            start_connector(descriptors[1], port)
        if "command" in message:
            execute_command(message, descriptors[0])
        CommandServer(control).serve_requests()


if __name__ == "__main__":
    main()
