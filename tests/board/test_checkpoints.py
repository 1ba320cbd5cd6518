"""The Checkpoints tab, against a real server."""

import pytest

from tests.board.html_page import HTMX_HEADERS, get_page
from tests.factories import TaskFactory
from tests.landing.project import build_commit_op


@pytest.mark.slow
def test_each_turn_has_its_own_diff(server_client, project):
    task = project.run_task(build_commit_op("a", "first"), ["say", "<b>Added a</b>"])
    project.send_message(task, ["sh", "seq 5000 > b"])
    page = get_page(server_client, f"/tasks/{task}/checkpoints")
    assert "Turn (run #1) <b>Added a</b>" in page.text
    second_diff, first_diff = (get_page(server_client, url) for url in page.list_lazy_urls() if "checkpoints" in url)
    assert first_diff.text == "1 file +1 −0 Open the diff a added +1 −0"
    assert second_diff.text == "1 file +5000 −0 Open the diff b added +5000 −0"


@pytest.mark.slow
def test_restore_is_confirmed_runs_once_and_is_undone_with_the_users_edit(server_client, project):
    task = project.run_task(build_commit_op("a", "first"))
    file = project.get_directory(task) / "a"
    file.write_text("edited\n")
    page = get_page(server_client, f"/tasks/{task}/checkpoints")
    assert "you can undo this" in page.get_attribute(f"action-restore-{page.list_ids('checkpoint-')[0]}", "hx-confirm")
    for _ in range(2):
        page.submit_button("Restore to here")
        project.wait_until_idle(task)
    assert file.read_text() == "first\n" and len(project.list_runs(task, "restore")) == 1

    get_page(server_client, f"/tasks/{task}/checkpoints").submit_button("Undo the restore")

    project.wait_until_idle(task)
    assert file.read_text() == "edited\n"


def test_task_without_checkpoints_says_so_and_rejects_a_restore(client, workflow):
    task = TaskFactory(workflow=workflow)
    assert "There is no checkpoint" in get_page(client, f"/tasks/{task.id}/checkpoints").text
    assert client.post(f"/tasks/{task.id}/do/restore", headers=HTMX_HEADERS).status_code == 400
