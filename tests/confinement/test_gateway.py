"""The proxy, on this host's own loopback. Its names resolve through a table."""

import asyncio
import socket

import pytest

from tasks.sandbox import network_policy
from tasks.sandbox.gateway import Gateway, NetworkSpec
from tests.sandbox.sandbox_server import serve_http


class GrantingAuthority:
    def __init__(self):
        self.requested_names = []

    async def request_access(self, name):
        self.requested_names.append(name)
        return ""

    async def report_private_host(self, name, port):
        return "private"


@pytest.fixture(scope="module")
def service():
    with serve_http(lambda target: b"served") as port_and_targets:
        yield port_and_targets


@pytest.fixture(autouse=True)
def resolve_to_loopback(monkeypatch):
    async def resolve_name(name):
        return ["127.0.0.1"]

    monkeypatch.setattr(network_policy, "resolve_name", resolve_name)
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)


def send_request(text, **spec):
    async def exchange():
        gateway = Gateway(NetworkSpec(**spec))
        await gateway.serve_listeners([socket.create_server(("127.0.0.1", gateway.proxy_port))])
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.proxy_port)
        writer.write(text.encode())
        try:
            return (await asyncio.wait_for(reader.read(), 10)).decode()
        finally:
            writer.close()
            gateway.close()

    return asyncio.run(exchange())


def build_request(host):
    return f"GET http://{host}/a?b HTTP/1.1\r\nHost: other.test\r\n\r\n"


@pytest.mark.parametrize("pattern", ["intranet.test", "*.test", "intranet.test:{port}"])
def test_listed_name_may_resolve_to_a_private_address(service, pattern):
    port, targets = service
    response = send_request(build_request(f"Intranet.test.:{port}"), allowed_hosts=[pattern.format(port=port)])
    assert (response.endswith("served"), targets[-1]) == (True, "/a?b")


@pytest.mark.parametrize("pattern", ["intranet.test:1", "*.intranet.test", "*.tranet.test", "test"])
def test_granted_name_that_resolves_to_a_private_address_is_refused(service, pattern):
    authority = GrantingAuthority()
    response = send_request(build_request(f"intranet.test:{service[0]}"), allowed_hosts=[pattern], authority=authority)
    assert (response.splitlines()[0], authority.requested_names) == ("HTTP/1.1 403 private", ["intranet.test"])


@pytest.mark.parametrize("name", ["localhost", "a.localhost", "127.1", "2130706433", "[::1]", "[::ffff:127.0.0.1]"])
def test_loopback_in_any_notation_is_refused_without_a_request(service, name):
    authority = GrantingAuthority()
    response = send_request(f"CONNECT {name}:{service[0]} HTTP/1.1\r\nHost: x\r\n\r\n", authority=authority)
    assert (response.splitlines()[0], authority.requested_names) == ("HTTP/1.1 403 private", [])


@pytest.mark.parametrize("address", ["10.0.0.1", "169.254.0.1", "100.64.0.1", "fd00::1", "64:ff9b::a00:1", "224.0.0.1"])
def test_address_is_not_public(address):
    assert not network_policy.is_public_address(address)


@pytest.mark.parametrize("host", ["a<b>.test", "*.test", "a.test:99999", ""])
def test_malformed_host_is_refused(host):
    assert send_request(build_request(host), authority=GrantingAuthority()).startswith("HTTP/1.1 400")


def test_second_request_of_a_connection_is_not_forwarded(service):
    port, targets = service
    targets.clear()
    send_request(build_request(f"a.test:{port}") * 2, allowed_hosts=["a.test"])
    assert targets == ["/a?b"]
