"""An event stream client that resumes from its last event id after a disconnect."""

import http.client
import json
import socket
import threading
from collections import defaultdict
from contextlib import closing, suppress


class EventCollector(threading.Thread):
    def __init__(self, server, after=0):
        super().__init__(daemon=True)
        self.server, self.last_event_id, self.socket = server, after, None
        self.events_by_task = defaultdict(list)
        self.stop_requested = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop_requested.set()
        while self.is_alive():
            with suppress(OSError, AttributeError):
                self.socket.shutdown(socket.SHUT_RDWR)
            self.join(0.05)

    def run(self):
        while not self.stop_requested.wait(0.1):
            with suppress(OSError, http.client.HTTPException):
                self._read_stream()

    def _read_stream(self):
        headers = {"Authorization": f"Bearer {self.server.token}", "Last-Event-ID": str(self.last_event_id)}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=60)) as connection:
            connection.request("GET", "/api/v1/events", headers=headers)
            self.socket = connection.sock
            for line in connection.getresponse():
                if line.startswith(b"data:") and line.endswith(b"\n") and "id" in (event := json.loads(line[5:])):
                    self.events_by_task[event["task_id"]].append({"id": event["id"], "kind": event["kind"]})
                    self.last_event_id = event["id"]
