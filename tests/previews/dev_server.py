"""The `dev_script` of the tests: it serves its working directory, and has a route for each kind of traffic."""

import base64
import hashlib
import json
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
stream_released = threading.Event()


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def send_body(self, body):
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.send_body(self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self):
        if self.path == "/headers":
            self.send_body(json.dumps(dict(self.headers)).encode())
        elif self.path == "/release":
            stream_released.set()
            self.send_body(b"")
        elif self.path == "/stream":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
            stream_released.wait()
            self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")
        elif self.path == "/socket":
            self.echo_frames()
        else:
            super().do_GET()

    def echo_frames(self):
        """Only for payloads of less than 126 bytes."""
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        head = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        self.wfile.write(head + b"Sec-WebSocket-Accept: " + base64.b64encode(digest) + b"\r\n\r\n")
        while header := self.rfile.read(6):
            payload = bytes(byte ^ header[2 + index % 4] for index, byte in enumerate(self.rfile.read(header[1] & 127)))
            self.wfile.write(bytes([header[0], len(payload)]) + payload)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
