"""Merging, approving and restoring in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import (
    STEPS,
    assert_accessible,
    click_button,
    get_column,
    remove_conflict_errors,
)
from tests.factories import DONE
from tests.landing.project import APPROVED_WORK, build_commit_op
from tests.support.server import SIGNAL

pytestmark = pytest.mark.usefixtures("console_errors")


def test_double_click_on_merge_lands_a_kanban_task_once_and_completes_it(page, project, screenshot):
    workflow = project.server.create_workflow(*STEPS[1:])
    task = project.run_task(build_commit_op("a"), workflow=workflow)
    page.goto(f"{project.server.url}/tasks/{task}/changes")
    page.get_by_label("Merge strategy").select_option("squash")
    assert_accessible(page)
    screenshot("changes")

    page.get_by_role("button", name="Merge into main").dblclick()

    expect(page.locator("#merge-summary")).to_contain_text("Merged into main.")
    expect(page.get_by_role("region", name="State")).to_contain_text("Completed")
    expect(page.locator(".added")).to_have_text("x")
    assert project.git("log", "--format=%s").split("\n") == ["A task", "Begin"]
    assert len(project.list_runs(task, "land")) == 1
    page.goto(f"{project.server.url}/boards/{workflow['id']}")
    expect(get_column(page, "Done").locator(".merge-status")).to_have_text("Merged")


def test_merge_from_a_stale_diff_is_refused_until_the_current_one_is_shown(page, project, screenshot, console_errors):
    task = project.run_task(build_commit_op("a", "reviewed"))
    page.goto(f"{project.server.url}/tasks/{task}/changes")
    expect(page.locator(".added")).to_have_text("reviewed")

    def edit_file_and_continue(route):
        """Editing the file any earlier would let a refresh remove the button before the click."""
        (project.get_directory(task) / "a").write_text("unseen\n")
        route.continue_()

    page.route("**/merge", edit_file_and_continue, times=1)
    click_button(page, "Merge into main")

    expect(page.locator("#toast")).to_contain_text("have changed since you looked")
    expect(page.locator("#stale-diff")).to_be_visible()
    expect(page.locator(".added")).to_have_text("reviewed")
    expect(page.get_by_role("button", name="Merge into main")).to_have_count(0)
    screenshot("stale-diff")
    remove_conflict_errors(console_errors)
    assert not project.list_runs(task, "land")

    page.get_by_role("link", name="Show the current changes").click()
    expect(page.locator(".added")).to_have_text("unseen")
    click_button(page, "Merge into main")
    expect(page.locator("#merge-summary")).to_contain_text("Merged into main.")
    assert project.git("show", "main:a") == "unseen"


def test_approve_above_a_stale_diff_is_refused(page, project, console_errors):
    workflow = project.server.create_workflow(APPROVED_WORK, DONE)
    task = project.run_task(build_commit_op("a", "reviewed"), workflow=workflow)
    page.goto(f"{project.server.url}/tasks/{task}/changes")
    expect(page.locator(".added")).to_have_text("reviewed")
    revision = project.send_message(task, build_commit_op("a", "unseen"), SIGNAL)["revision"]
    expect(page.locator(f"[id^=approve-][id$='{revision}']")).to_be_visible()
    expect(page.locator("#stale-diff")).to_be_visible()

    click_button(page, "Approve")

    expect(page.locator("#toast")).to_contain_text("have changed since you looked")
    remove_conflict_errors(console_errors)
    page.get_by_role("link", name="Show the current changes").click()
    expect(page.locator(".added")).to_have_text("unseen")
    click_button(page, "Approve")
    project.server.wait_for_state(task, "COMPLETED")


def test_a_new_checkpoint_appears_after_the_mouse_has_left_the_list(page, project):
    task = project.run_task(build_commit_op("a"))
    page.goto(f"{project.server.url}/tasks/{task}/checkpoints")
    checkpoints = page.locator(".checkpoint")
    old_count = checkpoints.count()
    checkpoints.first.hover()

    project.send_message(task, ["sh", "touch b"])

    expect(page.locator("#checkpoints").get_by_text("Latest")).to_have_count(0)  # The page has the update.
    assert checkpoints.count() == old_count
    page.mouse.move(0, 0)
    expect(checkpoints).to_have_count(old_count + 1)


def test_restore_and_undo_bring_back_the_files(page, project, screenshot):
    task = project.run_task(build_commit_op("a", "first"), ["say", "Wrote the first version."])
    project.send_message(task, ["sh", "seq 5000 > b"], ["say", "Added b."])
    file = project.get_directory(task) / "b"
    page.goto(f"{project.server.url}/tasks/{task}/checkpoints")
    first_turn, second_turn = (page.locator(".checkpoint", has_text=text) for text in ("first version", "Added b"))
    second_turn.get_by_text("Added b.").click()
    expect(second_turn).to_contain_text("b added +5000")
    page.get_by_text("Disk usage").click()
    expect(page.locator("#disk-usage")).to_contain_text("History")
    page.once("dialog", lambda dialog: dialog.dismiss())
    second_turn.get_by_role("button", name="Restore to here").click()

    page.once("dialog", lambda dialog: dialog.accept())
    first_turn.get_by_role("button", name="Restore to here").click()
    expect(page.locator(".checkpoint").first).to_contain_text("Restored")
    assert not file.exists() and len(project.list_runs(task, "restore")) == 1
    expect(second_turn).to_contain_text("b added +5000")
    screenshot("checkpoints")

    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Undo the restore")
    expect(page.locator(".checkpoint", has_text="Restored")).to_have_count(2)
    assert file.read_text().endswith("5000\n")
    page.reload()
    assert_accessible(page)
