"""The validation of the settings for previews, whose pages are an agent's code."""

import re
import sys
from urllib.parse import urlsplit

# As in example.co.uk. A list of all public suffixes would only accept more pairs of names.
_COUNTRY_SUFFIX = re.compile(r"\.(ac|co|com|edu|gov|ne|net|or|org)\.[a-z]{2}$")


def _get_site(hostname: str) -> str:
    label_count = 3 if _COUNTRY_SUFFIX.search(hostname) else 2
    return ".".join(hostname.split(".")[-label_count:])


def validate_preview_url(preview_url: str, server_url: str) -> str:
    """A page on the board's site could overwrite its cookies, and would send them with each request to it."""
    if preview_url and not re.fullmatch(r"https?://\*(\.[a-z0-9-]+)+(:\d{1,5})?", preview_url):
        sys.exit(f"KANDEV_PREVIEW_URL must be like https://*.previews.example, with no path. It is {preview_url}.")
    preview_host, server_host = (urlsplit(url).hostname or "" for url in (preview_url, server_url))
    if preview_url and (site := _get_site(preview_host)).removeprefix("*.") == _get_site(server_host) != "localhost":
        sys.exit(f"KANDEV_PREVIEW_URL and KANDEV_URL share the cookies of {site}. Give previews another domain.")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", preview_url)


def parse_listen_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) >= 2**16:
        sys.exit(f"KANDEV_PREVIEW_LISTEN must be like 127.0.0.1:8001. It is {address}.")
    return host.strip("[]"), int(port)
