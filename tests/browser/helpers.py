"""What the tests of the board share."""

import re

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.factories import DONE, WORK

STEPS = ({"name": "Backlog"}, {"name": "Work", **WORK}, {"name": "Review"}, {"name": "Done", **DONE})
OPTIONS = [{"label": "Red", "description": "Warm"}, {"label": "Blue"}]
ASK_QUESTION = ["call", "ask_user_question_kandev", {"questions": [{"prompt": "Which colour?", "options": OPTIONS}]}]
expect.set_options(timeout=12_000)  # Below the page's poll interval, so that assertions pass only through the stream.


def remove_conflict_errors(console_errors):
    """Both Chromium and htmx log a response with the status 409."""
    console_errors[:] = [text for text in console_errors if not re.search(r"\b409\b", text)]


def create_sign_in_link(server):
    return server.run_command("signin", "--port", str(server.port)).strip()


def get_column(page, name):
    return page.get_by_role("region", name=name, exact=True)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def assert_accessible(page):
    violations = Axe().run(page).response["violations"]
    serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
    assert not [(violation["id"], [node["html"] for node in violation["nodes"]]) for violation in serious], page.url
