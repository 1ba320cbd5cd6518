"""Line comments and reviews in a real browser."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.helpers import assert_accessible, click_button, remove_conflict_errors
from tests.factories import DONE
from tests.landing.project import APPROVED_WORK, Project
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.usefixtures("console_errors")

SOURCE = "".join(f"value_{number} = compute({number})\n" for number in range(1, 41))
PLAN = "# Cache\n\nEach call is slow.\n\n1. Add a cache\n2. Expire it\n   - hourly\n3. Test it\n\n```\nmake\n```"


@pytest.fixture
def project(site):
    return Project(site, {"app.py": SOURCE})


@pytest.fixture
def task(project):
    """Its move waits for approval. It has changed the lines 3 and 4."""
    workflow = project.server.create_workflow(APPROVED_WORK, DONE)
    return project.run_task(["sh", "sed -i '3,4s/compute/fetch/' app.py"], workflow=workflow)


def open_changes(page, project, task):
    page.goto(f"{project.server.url}/tasks/{task}/changes")
    expect(page.locator("#comment-index[data-hash]")).to_be_attached()  # The scripts of comments have started.


def get_line(page, number, side="new"):
    return page.locator(f'.diff-line[data-side="{side}"][data-line="{number}"]')


def get_line_number(page, number, side="new"):
    return get_line(page, number, side).locator(".diff-number:visible").last


def get_thread(page, text):
    return page.locator(".comment-thread", has_text=text)


def write_comment(page, text, button="Add to review"):
    editor = page.locator(".comment-editor")
    editor.get_by_label("Comment", exact=True).fill(text)
    editor.get_by_role("button", name=button).click()
    expect(editor).to_have_count(0)
    expect(get_thread(page, text)).to_be_visible()


def finish_review(page, decision):
    page.get_by_role("button", name="Finish review").click()
    page.get_by_role("radio", name=decision).check()
    click_button(page, "Submit review")


def list_anchors(project, task):
    comments = project.server.call_api("GET", f"/tasks/{task}/comments")["comments"]
    return [(row["side"], row["line"], row["line_end"]) for row in comments]


def test_drafts_survive_a_reload_reach_the_agent_and_follow_their_lines(page, project, task, screenshot):
    open_changes(page, project, task)
    get_line_number(page, 3).drag_to(get_line_number(page, 5))
    expect(page.locator(".diff-line.selected")).to_have_count(3)
    write_comment(page, "Why fetch?")
    get_line_number(page, 3, "old").click()
    get_line_number(page, 4, "old").click(modifiers=["Shift"])
    write_comment(page, "These were fine.")
    get_line(page, 6).focus()
    page.keyboard.press("Shift+ArrowDown")
    page.keyboard.press("c")
    page.keyboard.type("Unsent text")

    page.reload()
    expect(page.locator(".comment-editor.is-inline textarea")).to_have_value("Unsent text")
    expect(page.locator(".comment-thread.is-inline", has_text="Draft")).to_have_count(2)
    assert_accessible(page)
    screenshot("comments-drafts")
    click_button(page, "Side by side")
    write_comment(page, "Keep these.")
    assert list_anchors(project, task) == [("new", 3, 5), ("old", 3, 4), ("new", 6, 7)]
    page.get_by_role("button", name="Finish review 3").click()
    page.get_by_label("Summary").fill("""<<S [["sh", "sed -i -e '4d' -e '1i a' -e '1i b' app.py"]] S>>""")
    page.get_by_role("radio", name="Request changes").check()
    assert_accessible(page)
    screenshot("comments-finish-review")
    click_button(page, "Submit review")

    expect(page.locator("#toast")).to_have_text("Your review was sent to the agent.")
    project.wait_until_idle(task)
    assert "> value_5 = compute(5)\n" in project.list_prompts(task)[1]
    page.reload()
    expect(page.locator(".diff-file-notes .comment-thread")).to_contain_text(["Outdated"])
    expect(page.locator('.diff-row[data-new-line="8"] + .comment-thread')).to_contain_text("Keep these.")
    screenshot("comments-outdated")


def test_an_image_at_the_end_of_a_long_diff_is_linked_displayed_and_commented_on(page, project, tmp_path):
    Image.new("RGB", (30, 20)).save(tmp_path / "z.png")
    task = project.run_task(["sh", f"for n in $(seq 30); do seq $n 700 > f$n; done; cp {tmp_path}/z.png ."])
    image_file = page.locator('.diff-file[data-path="z.png"]')
    page.goto(f"{project.server.url}/tasks/{task}/changes#path=z.png")
    expect(image_file).to_contain_text("30 × 20")
    expect(page.locator('.diff-file[data-path="f9"] .diff-row').first).to_be_attached()
    expect(image_file.locator("header")).to_be_in_viewport()
    expect(page.locator("#comment-index[data-hash]")).to_be_attached()
    image_file.get_by_role("button", name="Comment on the file").click()
    write_comment(page, "Too dark.")
    assert list_anchors(project, task) == [("new", None, None)]

    open_changes(page, project, task)
    page.get_by_label("Filter files").fill("z.png")
    expect(page.get_by_role("treeitem")).to_have_accessible_description("added, 1 comment")
    expect(get_thread(page, "Too dark.")).to_be_hidden()  # Its file has not been created yet.
    page.get_by_role("treeitem").click()
    expect(image_file.locator(".comment-thread")).to_be_visible()


def test_a_thread_is_updated_live_and_keeps_the_text_that_is_being_typed(page, project, task, screenshot):
    finding = {"file": "app.py", "line": 30, "severity": "major", "title": "Not cached", "suggestion": "cache(30)"}
    findings = [
        {**finding, "body": "It runs on *each* call.", "category": "speed"},
        {"file": "b.py", "title": "Missing"},
    ]
    project.send_message(task, ["call", "publish_review_findings_kandev", {"findings": findings}], SIGNAL)
    page.emulate_media(color_scheme="dark")
    page.goto(f"{project.server.url}/tasks/{task}")
    get_thread(page, "Not cached").get_by_role("link", name="Show in the changes").click()
    thread = page.locator('.diff-row[data-new-line="30"] + .comment-thread')
    expect(thread).to_be_in_viewport()
    expect(page.locator("#other-file-comments")).to_contain_text("Missing")

    thread.get_by_label("Reply").fill("Agreed")
    comment_id = thread.get_attribute("id").removeprefix("comment-")
    project.server.call_api("POST", f"/tasks/{task}/comments", {"body": "From REST", "parent_id": comment_id})
    expect(thread).to_contain_text("From REST")
    expect(thread.get_by_label("Reply")).to_be_focused()
    page.keyboard.press("Control+Enter")
    reply = thread.locator(".comment").nth(2)
    reply.get_by_role("button", name="Edit").click()
    expect(reply.get_by_label("Edit the comment")).to_have_value("Agreed")
    reply.get_by_label("Edit the comment").fill("Agreed, fix it.")
    reply.get_by_role("button", name="Save").click()
    expect(reply.locator(".prose")).to_have_text("Agreed, fix it.")
    page.once("dialog", lambda dialog: dialog.accept())
    thread.locator(".comment", has_text="From REST").get_by_role("button", name="Delete").click()
    expect(thread.locator(".comment")).to_have_count(2)
    assert_accessible(page)
    screenshot("comments-dark")
    thread.get_by_role("button", name="Resolve").click()
    expect(thread.locator(".comment").first).to_be_hidden()
    finish_review(page, "Approve")
    expect(page.get_by_role("region", name="State")).to_contain_text("not merged")

    page.get_by_role("link", name="Conversation").click()
    page.get_by_label("Message to the agent").fill("A general remark")
    click_button(page, "Add as a comment")
    expect(page.locator("#conversation > :last-child")).to_contain_text("A general remark")
    expect(page.locator(".review-entry")).to_contain_text("Approved")
    assert len(project.list_prompts(task)) == 2
    screenshot("comments-conversation")


def test_a_stale_review_is_refused_and_a_comment_on_unchanged_lines_is_not(page, project, task, console_errors):
    open_changes(page, project, task)
    get_line_number(page, 3).click()
    project.send_message(task, ["sh", "sed -i '1i top' app.py"], SIGNAL)
    expect(page.locator("#stale-diff")).to_be_visible()
    write_comment(page, "Still here.")
    finish_review(page, "Request changes")
    expect(page.get_by_role("dialog").get_by_role("alert")).not_to_be_empty()
    remove_conflict_errors(console_errors)
    page.reload()
    expect(page.locator('.diff-row[data-new-line="4"] + .comment-thread')).to_contain_text("Draft")


def test_lines_of_a_diff_and_of_a_plan_are_selected_by_touch_on_a_phone(browser, cookies, project, task, screenshot):
    project.server.call_api("PUT", f"/tasks/{task}/plan", {"content": PLAN})
    with browser.new_context(viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True) as context:
        context.add_cookies(cookies)
        page = context.new_page()
        open_changes(page, project, task)
        get_line_number(page, 2).tap()
        get_line_number(page, 4).tap()
        screenshot("comments-phone-editor", page)
        write_comment(page, "On the diff")
        assert page.evaluate(
            "[...document.querySelectorAll('html, .panel')].every(e => e.scrollWidth <= e.clientWidth)"
        )
        screenshot("comments-phone", page)

        page.get_by_role("link", name="Plan", exact=True).tap()
        page.get_by_role("button", name="Comment on line 5").tap()
        page.get_by_role("button", name="Comment on line 7").tap()
        write_comment(page, "On the plan")
        screenshot("comments-phone-plan", page)
    assert list_anchors(project, task) == [("new", 2, 4), ("new", 5, 7)]


def test_comments_on_a_plan_follow_its_next_version_without_a_reload(page, project, task, screenshot):
    project.server.call_api("PUT", f"/tasks/{task}/plan", {"content": PLAN})
    page.goto(f"{project.server.url}/tasks/{task}/plan")
    page.get_by_role("button", name="Comment on line 3").press("Enter")
    write_comment(page, "How slow?")
    page.get_by_role("button", name="Comment on line 6").click()
    write_comment(page, "When?", "Comment now")
    page.get_by_role("button", name="Comment on line 10").click()
    assert_accessible(page)
    screenshot("comments-plan")

    new_plan = PLAN.replace("is slow", "takes 2 s").replace("1. Add", "0. Measure\n1. Add")
    project.server.call_api("PUT", f"/tasks/{task}/plan", {"content": new_plan})
    expect(page.locator("#detached-comments .comment-thread")).to_contain_text(["Outdated"])
    expect(page.locator('li[data-source-line="7"] .comment-thread')).to_contain_text("When?")
    finish_review(page, "Request changes")
    wait_until(lambda: "> Each call is slow.\n" in project.list_prompts(task)[-1])
