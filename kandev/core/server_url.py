"""The URL at which users reach the server, for links that are built outside a page request."""

from contextlib import suppress

from django.conf import settings

DEFAULT_PORT = 8000
_FILE_NAME = "server-url"


def record_server_url(url: str) -> None:
    (settings.DATA_DIR / _FILE_NAME).write_text(url)


def get_server_url(port: int | None = None) -> str:
    """Return KANDEV_URL; else the loopback URL with `port`; else the URL of this data directory's latest `serve`."""
    if settings.KANDEV_URL:
        return str(settings.KANDEV_URL)
    with suppress(FileNotFoundError):
        if not port and (recorded_url := (settings.DATA_DIR / _FILE_NAME).read_text()):
            return recorded_url
    return f"http://127.0.0.1:{port or DEFAULT_PORT}"
