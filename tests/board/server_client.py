"""A signed-in client of a real server, with the part of Django's test client that `HtmlPage` uses."""

from dataclasses import dataclass
from http.client import HTTPMessage
from http.cookies import SimpleCookie
from urllib.parse import urlencode, urlsplit

from django.conf import settings


@dataclass(frozen=True)
class Response:
    client: ServerClient
    status_code: int
    content: bytes
    headers: HTTPMessage

    @property
    def text(self):
        return self.content.decode()


class ServerClient:
    def __init__(self, server, username=""):
        self.server, self.cookies = server, SimpleCookie()
        link = server.run_command("signin", "--user", username, "--port", str(server.port)).strip()
        self.get(urlsplit(link).path)
        self.get("/inbox")  # Sets the CSRF cookie.

    def get(self, url):
        return self.send_request("GET", url, {})

    def post(self, url, data, headers):
        form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.send_request("POST", url, headers | form_headers, urlencode(data, doseq=True).encode())

    def send_request(self, method, url, headers, body=None):
        if method != "GET":
            headers = {**headers, "X-CSRFToken": self.cookies[settings.CSRF_COOKIE_NAME].value}
        cookie_header = "; ".join(f"{name}={cookie.value}" for name, cookie in self.cookies.items())
        response, content = self.server.send_request(method, url, body, {**headers, "Cookie": cookie_header})
        for header in response.headers.get_all("Set-Cookie", []):
            self.cookies.load(header)
        return Response(self, response.status, content, response.headers)
