"""Parses rendered pages and submits their forms, without a browser."""

import secrets
from html.parser import HTMLParser

HTMX_HEADERS = {"HX-Request": "true"}


class HtmlPage(HTMLParser):
    def __init__(self, response):
        super().__init__()
        assert response.status_code == 200, response.content
        self.html, self.client = response.text, response.client
        self.elements = []  # (tag, attributes) pairs.
        self.buttons = {}  # Label: (URL, the form's hidden fields, the button's own field).
        self.versions = {}  # By label: the `data-version` that forms.js sends with the button's form.
        self._version, self._page_key = "", secrets.token_hex()
        self._text_nodes, self._open_form, self._open_button = [], None, None
        self.feed(self.html)
        self.text = " ".join(" ".join(self._text_nodes).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, attributes := dict(attrs)))
        field = {attributes["name"]: attributes.get("value") or ""} if "name" in attributes else {}
        self._version = attributes.get("data-version", self._version)
        if tag == "form":
            self._open_form = (attributes.get("hx-post"), {})
        elif tag == "input" and attributes.get("type") == "hidden":
            self._open_form[1].update(field)
        elif tag == "button" and self._open_form:
            self._open_button = (*self._open_form, field)

    def handle_endtag(self, tag):
        if tag == "form":
            self._open_form = self._open_button = None

    def handle_data(self, data):
        self._text_nodes.append(data)
        if self._open_button and data.strip():
            self.buttons.setdefault(data.strip(), self._open_button)
            self.versions.setdefault(data.strip(), self._version)
            self._open_button = None

    def list_ids(self, prefix):
        """The element ids that start with `prefix`, without it."""
        element_ids = [attributes.get("id") or "" for _, attributes in self.elements]
        return [element_id.removeprefix(prefix) for element_id in element_ids if element_id.startswith(prefix)]

    def get_attribute(self, element_id, name):
        return next(attributes[name] for _, attributes in self.elements if attributes.get("id") == element_id)

    def list_lazy_urls(self):
        """The URLs of the fragments that the page loads when a `<details>` is opened."""
        return [attributes["hx-get"] for _, attributes in self.elements if "toggle" in attributes.get("hx-trigger", "")]

    def submit_button(self, label, expected_status=200, **input_values):
        """Each call for one page sends the same idempotency key, like a retry after a lost response."""
        url, hidden_fields, button_field = self.buttons[label]
        headers = {**HTMX_HEADERS, "Idempotency-Key": self._page_key, "Kandev-Version": self.versions[label]}
        response = self.client.post(url, {**hidden_fields, **button_field, **input_values}, headers=headers)
        assert response.status_code == expected_status, response.text
        return response.text


def get_page(client, url):
    return HtmlPage(client.get(url))
