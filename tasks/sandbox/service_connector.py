"""Connecting to a port in a sandbox's network namespace. `launcher.serve_connections` is the other side."""

import asyncio
import socket

CONNECT_TIMEOUT_SECONDS = 15


class ServiceConnector:
    """Each request is one end of a new socket pair, on which the answer arrives: a connected socket, or none."""

    def __init__(self) -> None:
        self._control, self.remote_control = socket.socketpair()
        self._control.setblocking(False)

    async def connect_socket(self) -> socket.socket:
        """Raises `OSError` if nothing listens."""
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        reply, remote_reply = socket.socketpair()
        with reply:
            with remote_reply:
                socket.send_fds(self._control, [b"\n"], [remote_reply.fileno()])
            reply.setblocking(False)
            loop.add_reader(reply.fileno(), is_readable.set)
            try:
                await asyncio.wait_for(is_readable.wait(), CONNECT_TIMEOUT_SECONDS)
            finally:
                loop.remove_reader(reply.fileno())
            _, descriptors, _, _ = socket.recv_fds(reply, 1, 1)
        if not descriptors:
            raise ConnectionRefusedError
        connection = socket.socket(fileno=descriptors.pop())
        # The sandbox's code can replace the process that answers.
        if descriptors or connection.type != socket.SOCK_STREAM:
            connection.close()
            for descriptor in descriptors:
                socket.close(descriptor)
            raise ConnectionRefusedError
        connection.set_inheritable(False)
        return connection

    def close(self) -> None:
        self._control.close()
        self.remote_control.close()
