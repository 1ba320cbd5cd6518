"""A real Chromium, found on PATH. Set KANDEV_SCREENSHOTS to a directory to save the tests' screenshots."""

import os
import re
import shutil
from pathlib import Path

import pytest
from django.conf import settings
from django.test import Client
from playwright.sync_api import sync_playwright

from tests.browser.helpers import STEPS, create_sign_in_link
from tests.landing.project import Project
from tests.support.server import wait_until

# Playwright keeps an event loop running in the test's thread, which Django would detect as an async context.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"

# The headless shell, which is Playwright's default, has the same engine and takes much less CPU time.
CHROMIUM_COMMANDS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
EXTERNAL_URL_PATTERN = re.compile(r"^(?!https?://(localhost|127\.0\.0\.1)(:\d+)?/)")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def browser():
    executable = next(filter(None, map(shutil.which, CHROMIUM_COMMANDS)), None)
    if not executable:
        pytest.fail("These tests need Chromium on PATH. On Debian: apt-get install chromium-headless-shell.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page in a new context. The test fails if a script throws or the page sends a request to another host."""
    context = browser.new_context(viewport={"width": 1400, "height": 1000})
    context.set_default_timeout(15_000)
    errors = []

    def abort_request(route):
        errors.append(f"Unexpected request to {route.request.url}")
        route.abort()

    context.route(EXTERNAL_URL_PATTERN, abort_request)
    context.on("weberror", lambda error: errors.append(str(error.error)))
    yield context.new_page()
    context.close()
    assert not errors


@pytest.fixture
def sign_in(page):
    """`sign_in(user, url)`, for a server that shares the test's database, such as `live_server`."""

    def add_session_cookie(user, url):
        client = Client()
        client.force_login(user)
        name = settings.SESSION_COOKIE_NAME
        page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": url}])

    return add_session_cookie


@pytest.fixture
def screenshot(page):
    def save_screenshot(name, page=page):
        if output_directory := os.environ.get("KANDEV_SCREENSHOTS"):
            page.wait_for_load_state()
            page.screenshot(path=Path(output_directory) / f"{name}.png", full_page=True)

    return save_screenshot


@pytest.fixture
def console_errors(page):
    """Console errors fail the test, unless it removes them from this list."""
    errors = []
    page.context.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    yield errors
    assert not errors


@pytest.fixture(scope="session")
def cookies(browser, shared_server):
    with browser.new_context() as context:
        context.request.get(create_sign_in_link(shared_server))
        return context.cookies()


@pytest.fixture
def site(page, shared_server, cookies):
    page.context.add_cookies(cookies)
    return shared_server


@pytest.fixture
def empty_inbox(site):
    """Deletes the earlier tests' tasks, which would move this test's items, or push them to the inbox's next page."""

    def delete_tasks():
        workspaces = site.call_api("GET", "/workspaces")["workspaces"]
        paths = (f"/workspaces/{workspace['id']}/tasks?include_archived=true" for workspace in workspaces)
        tasks = [task for path in paths for task in site.call_api("GET", path)["tasks"]]
        for task in tasks:  # A 404 or a 409 means that a cascade includes the task.
            site.request("DELETE", f"/api/v1/tasks/{task['id']}?cascade=1")
        return len(tasks)

    wait_until(lambda: delete_tasks() == 0)


@pytest.fixture
def workflow(site):
    return site.create_workflow(*STEPS)


@pytest.fixture
def project(site):
    return Project(site)
