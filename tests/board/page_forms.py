"""The request that a browser would send for a form of a rendered page, with all its fields."""

import secrets
from dataclasses import dataclass, field

from tests.board.html_page import HTMX_HEADERS, HtmlPage


@dataclass
class Form:
    client: object
    url: str
    headers: dict
    data: dict = field(default_factory=dict)  # A list of values by name.

    def submit(self):
        return self.client.post(self.url, self.data, headers=self.headers)


class FormPage(HtmlPage):
    def __init__(self, response):
        self.forms, self._form, self._textarea_name, self._select = [], None, None, None
        self._is_in_template, self._path = False, response.wsgi_request.get_full_path()
        super().__init__(response)

    def handle_starttag(self, tag, attrs):
        self._is_in_template |= tag == "template"
        attributes = dict(attrs)
        name, value = attributes.get("name"), attributes.get("value") or ""
        if tag != "input" or self._open_form:
            super().handle_starttag(tag, attrs)
        if tag == "form":
            self._add_form(attributes)
        elif not self._form or self._is_in_template or "disabled" in attributes:
            return
        elif tag == "input" and name and attributes.get("type") in ("checkbox", "radio"):
            if "checked" in attributes:
                self._form.data.setdefault(name, []).append(value or "on")
        elif tag == "input" and name and attributes.get("type") not in ("submit", "file"):
            self._form.data.setdefault(name, []).append(value)
        elif tag == "textarea" and name:
            self._textarea_name, self._form.data[name] = name, [""]
        elif tag == "select":
            self._select = attributes
        elif tag == "option" and (name := self._select.get("name")):
            if "multiple" in self._select:
                self._form.data.setdefault(name, []).extend([value] if "selected" in attributes else [])
            elif "selected" in attributes or name not in self._form.data:
                self._form.data[name] = [value]

    def _add_form(self, attributes):
        if url := attributes.get("hx-post"):
            headers = {**HTMX_HEADERS, "Idempotency-Key": secrets.token_hex(), "Kandev-Version": self._version}
            self.forms.append(form := Form(self.client, url, headers))
        elif attributes.get("method") == "post":
            self.forms.append(form := Form(self.client, attributes.get("action") or self._path, {}))
        else:
            form = None
        self._form = form

    def handle_endtag(self, tag):
        super().handle_endtag(tag)
        self._is_in_template &= tag != "template"
        self._textarea_name = None

    def handle_data(self, data):
        super().handle_data(data)
        if self._textarea_name:
            self._form.data[self._textarea_name] = [data.removeprefix("\n")]

    def fill_form(self, url_suffix="", **values):
        """The first form that posts to a URL with that suffix, or else to the page's own URL."""
        form = next(form for form in self.forms if form.url.endswith(url_suffix or self._path))
        form.data |= values
        return form
