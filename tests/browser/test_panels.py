"""Pull requests and participants, from rows and the fake runner."""

import pytest
from playwright.sync_api import expect

from tests.board.pull_request_rows import add_pull_request, build_check, build_review, create_hosted_task
from tests.board.test_participants import add_reply
from tests.browser.helpers import STEPS, assert_accessible, click_button
from tests.factories import create_workflow
from tests.lifecycle.test_quorum import build_agent_participant, claim_reviews, create_reviewed_task, record_decision

PHONE_VIEWPORT = {"width": 390, "height": 800}


@pytest.fixture
def visit(page, live_server, admin_user, sign_in, screenshot, settings):
    """Open a path, and check it in the light theme on a desktop and in the dark theme on a phone."""
    settings.KANDEV_LEASE_SECONDS = 3600  # The fake runner does not renew its lease.
    sign_in(admin_user, live_server.url)
    page.route("**/board/events*", lambda route: route.fulfill(status=204))  # `live_server` has no event stream.
    desktop_viewport = page.viewport_size

    def visit_path(path, name):
        if path:
            page.goto(live_server.url + path)
        for viewport, theme in ((PHONE_VIEWPORT, "dark"), (desktop_viewport, "light")):
            page.set_viewport_size(viewport)
            page.emulate_media(color_scheme=theme)
            assert_accessible(page)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            screenshot(f"{name}-{theme}")

    yield visit_path
    page.goto("about:blank")  # Ends the polling before the database is flushed.


def test_a_pull_request_shows_its_checks_and_takes_its_switches(page, visit, admin_user):
    workflow = create_workflow(*STEPS)
    workflow.workspace.members.add(admin_user)
    checks = [
        build_check("lint", "passed"),
        build_check("unit tests", "failed", description="2 of 418 failed"),
        build_check("docs", "failed", fails_on_base=True),
    ]
    task = add_pull_request(
        create_hosted_task(workflow),
        checks=checks,
        reviews=[build_review("ada", "approved"), build_review("grace", "changes_requested")],
        failure_logs={"unit tests": "FAILED test_totals\nAssertionError: 41 != 42"},
        fix_round_count=2,
    )
    visit(f"/tasks/{task.id}/pull-request", "pull-request")
    page.get_by_text("The end of its log").click()
    page.get_by_role("switch", name="Auto-merge").click()
    expect(page.get_by_role("switch", name="Auto-merge")).to_be_checked()
    expect(page.get_by_text("AssertionError: 41 != 42")).to_be_visible()


def test_a_participant_reads_a_review_and_votes(page, visit, admin_user):
    agents = map(build_agent_participant, ("Codex", "Gemini"))
    task = create_reviewed_task(*agents, {"role": "reviewer", "user_id": admin_user.id})
    task.workspace.members.add(admin_user)
    codex, gemini = claim_reviews(task)
    add_reply(gemini, "I am running the tests.")
    record_decision(codex, reason="The parser handles `None`, and its tests cover the edge cases.").end()
    visit(f"/tasks/{task.id}", "participants")
    page.get_by_role("link", name="Watch it").click()
    add_reply(gemini, "They pass.")
    expect(page.get_by_text("They pass.")).to_be_visible()
    click_button(page, "Review")
    page.get_by_role("radio", name="Approve").check()
    visit("", "vote")
    click_button(page, "Submit review")
    expect(page.locator("#participants .status")).to_have_text(["Approved", "Reviewing", "Approved"])
