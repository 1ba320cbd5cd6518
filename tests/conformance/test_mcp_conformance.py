"""The scenarios of the MCP conformance suite that apply to a server without the suite's fixture tools."""

import http.client
import re
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def authenticated_url(shared_server):
    """The suite sends no token, so a proxy adds one. Other headers, including Host and Origin, are unchanged."""

    class TokenProxy(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {**self.headers, "Authorization": f"Bearer {shared_server.token}"}
            with closing(http.client.HTTPConnection("127.0.0.1", shared_server.port, timeout=30)) as upstream:
                upstream.request(self.command, self.path, body, headers)
                response = upstream.getresponse()
                self.send_response_only(response.status)
                for header in (*response.getheaders(), ("Connection", "close")):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

        do_GET = do_POST = do_DELETE = forward_request

    with ThreadingHTTPServer(("127.0.0.1", 0), TokenProxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        yield f"http://127.0.0.1:{proxy.server_port}/mcp"
        proxy.shutdown()


@pytest.mark.parametrize("scenario", ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"])
def test_the_conformance_scenario_passes(run_node_tool, authenticated_url, scenario):
    process = run_node_tool("conformance", "server", "--url", authenticated_url, "--scenario", scenario)
    assert process.returncode == 0 and re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", process.stdout), (
        process.stdout + process.stderr
    )
