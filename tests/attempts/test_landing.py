"""Attempts with a real server and git: one base commit, and one landing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.attempts.helpers import create_profile
from tests.factories import DONE, WORK
from tests.landing.project import CHECKED_WORK, MERGE, NO_BAD_FILE, Project
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.slow
WRITE_FILE = ["sh", "echo x > $AGENT_NAME.txt"]


@pytest.fixture(scope="module")
def profile_ids(shared_server):
    return [create_profile(shared_server, f"{name} of the attempts") for name in ("first", "second")]


def duplicate_task(server, task, profile_ids):
    attempts = server.call_api("POST", f"/tasks/{task}/duplicate", {"agent_profile_ids": profile_ids})["attempts"]
    return [attempt["task_id"] for attempt in attempts]


def test_attempts_share_a_base_commit_and_merge_to_base_lands_only_the_kept_one(shared_server, profile_ids, tmp_path):
    server, project = shared_server, Project(shared_server, checks=NO_BAD_FILE)
    base_commit, gate = project.git("rev-parse", "main"), tmp_path / "gate"
    workflow = server.create_workflow({**CHECKED_WORK, "wip_limit": 1}, MERGE, DONE)
    wait_op = ["sh", f"until [ -e {gate} ]; do sleep 0.05; done"]
    task = project.start_task(wait_op, WRITE_FILE, SIGNAL, workflow=workflow, start_agent=False)
    tasks = duplicate_task(server, task, profile_ids)
    wait_until(lambda: any(project.get_checkout(task)["base_commit"] for task in tasks))
    project.commit_file("later.txt")  # Before the WIP limit lets the other attempt start.
    gate.touch()
    for task in tasks:
        server.wait_for_reason(task, "attempt", 90)
        assert project.get_checkout(task)["base_commit"] == base_commit
        assert "one of several attempts" in project.get_refusal(task, force=True)
    for attempt in server.call_api("GET", f"/tasks/{task}/attempts")["attempts"]:
        assert attempt["diff"] == {"file_count": 1, "additions": 1, "deletions": 0}
        assert attempt["checks"] == [{"name": "tests", "passed": True, "is_stale": False}]

    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(lambda task: project.request_action(task, "keep")[0], tasks))
    assert sorted(statuses) == [200, 409]
    kept_index, file_names = statuses.index(200), ["first.txt", "second.txt"]
    server.wait_for_state(tasks[kept_index], "COMPLETED", 90)
    discarded_task, discarded_name = tasks[1 - kept_index], file_names[1 - kept_index]
    assert discarded_name in project.list_files(project.get_checkout(discarded_task)["branch"])
    project.run_action(discarded_task, "unarchive")
    assert "Another attempt" in project.get_refusal(discarded_task, force=True)
    assert set(file_names) & set(project.list_files()) == {file_names[kept_index]}


def test_a_parent_gets_only_the_work_of_the_kept_attempt(shared_server, profile_ids):
    server, project = shared_server, Project(shared_server)
    parent = project.run_task(workflow=server.create_workflow({"events": {"on_enter": WORK["events"]["on_enter"]}}))
    task = server.create_task(project.workflow, WRITE_FILE, SIGNAL, parent_id=parent, start_agent=False)
    first, second = duplicate_task(server, task, profile_ids)
    for task in (first, second):
        server.wait_for_reason(task, "attempt", 90)
    assert project.list_diff_paths(parent) == []
    server.call_api("POST", f"/tasks/{second}/keep")
    wait_until(lambda: project.list_events(parent, "merged"), 90)
    assert project.list_diff_paths(parent) == ["second.txt"]
