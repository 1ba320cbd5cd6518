"""A pull request's life, with a real server, scripted agents and a real Gitea."""

from pathlib import Path

import pytest

from tests.code_hosts.pull_request_project import SERVER_SETTINGS, PullRequestProject, build_pull_request_step
from tests.support.server import Server

APPEND_OP = ["sh", "echo fixed >> a.txt && git commit -qam Fix"]
pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def polling_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("pull-requests"), **SERVER_SETTINGS) as server:
        yield server


@pytest.fixture
def project(gitea, polling_server):
    project = PullRequestProject(gitea, polling_server, merge_strategy="squash")
    yield project
    for task in polling_server.call_api("GET", f"/workspaces/{polling_server.workspace}/tasks")["tasks"]:
        polling_server.call_api("POST", f"/tasks/{task['id']}/archive")  # That ends their polling.


def test_a_failure_of_the_base_is_not_the_agents_and_a_merge_by_anyone_completes_the_task(project):
    project.set_status(project.create_commit("main", {"c.txt": "c\n"}), "tests", "failure")
    task = project.start_task(APPEND_OP)
    project.set_status(project.wait_for_checks(task), "tests", "failure")
    assert project.wait_for_detail(task, '"tests", which also fails on main')["needs_person"]
    project.call_api(project.reviewer, "POST", "/pulls/1/merge", {"Do": "merge"})
    assert project.server.wait_for_state(task, "COMPLETED", 90)["merge_status"] == "merged"
    assert len(project.server.list_messages(task, "prompt")) == 1


def test_others_commits_are_taken_in_and_void_an_approval(project):
    task = project.start_task(step=build_pull_request_step(auto_merge_enabled=True))
    project.wait_for_checks(task)
    project.approve_pull_request(1, project.reviewer)
    commit = project.create_commit(project.server.get_task(task)["repositories"][0]["branch"], {"c.txt": "c\n"})
    project.set_status(commit, "tests", "success")
    project.wait_for_detail(task, "has changed since it was approved")
    assert project.get_head(task) == commit
    project.approve_pull_request(1, project.reviewer)
    project.server.wait_for_state(task, "COMPLETED", 90)
    assert [row["head"]["sha"] for row in project.list_pull_requests()] == [commit]


def test_a_conflict_goes_to_the_agent_with_the_fetched_base(project):
    task = project.start_task()
    project.wait_for_checks(task)
    base_tip = project.create_commit("main", {"a.txt": "other\n"})
    project.wait_for(task, lambda: len(project.server.list_messages(task, "prompt")) == 2)
    assert f"git merge {base_tip}" in project.server.list_messages(task, "prompt")[1]
    assert project.wait_for_detail(task, "conflicts with main")["needs_person"]  # The agent has not resolved it.
    assert len(project.server.list_messages(task, "prompt")) == 2


def test_a_revoked_token_and_a_closed_pull_request_are_named_waits(project):
    server = project.server
    task = project.start_task()
    project.wait_for_checks(task)
    server.call_api("PATCH", f"/code-hosts/{project.code_host['id']}", {"token": "0" * 40})
    assert project.wait_for_detail(task, "Replace it in the code host's settings")["needs_person"]
    project.close_pull_request(1)
    server.call_api("PATCH", f"/code-hosts/{project.code_host['id']}", {"token": project.owner.token})
    assert project.wait_for_detail(task, "was closed without a merge")["kind"] == "pull_request"
    server.call_api("POST", f"/tasks/{task}/start")
    project.wait_for_detail(task, "#2 waits for its checks")


def test_work_that_an_interrupted_merge_has_put_on_the_base_is_not_merged_again(project):
    """If its client disconnects during a merge, Gitea leaves this state: the base has moved, and it is still open."""
    task = project.start_task(step=build_pull_request_step(auto_merge_enabled=True))
    head = project.wait_for_checks(task)
    directory = Path(project.server.get_task(task)["repositories"][0]["worktree_path"])
    base_tip = project.create_commit("main", {"a.txt": (directory / "a.txt").read_text()})
    project.set_status(head, "tests", "success")
    assert project.server.wait_for_state(task, "COMPLETED", 90)["merge_status"] == "merged"
    assert project.call_api(project.owner, "GET", "/branches/main")["commit"]["id"] == base_tip
    assert [row["state"] for row in project.list_pull_requests()] == ["closed"]


def test_a_crash_after_each_write_to_the_host_repeats_none(gitea, tmp_path):
    def crash_at(fault_point, trigger):
        server.stop()
        server.environment["KANDEV_CRASH_AT"] = fault_point
        (server.data_directory / "crash").touch()
        server.start()
        value = trigger()
        server.process.wait(90)
        server.start()
        return value

    with Server(tmp_path, **SERVER_SETTINGS) as server:
        project = PullRequestProject(gitea, server)
        step = build_pull_request_step(auto_merge_enabled=True, auto_fix_enabled=False)
        task = crash_at("after_pull_request_created", lambda: project.start_task(step=step))
        head = project.wait_for_checks(task)
        thread = project.post_line_comment(1, project.reviewer, "a.txt", 1, "Why?")
        [comment] = project.wait_for(task, lambda: server.call_api("GET", f"/tasks/{task}/comments")["comments"])
        reply = {"parent_id": comment["id"], "body": "Because."}
        crash_at("after_reply_posted", lambda: server.call_api("POST", f"/tasks/{task}/comments", reply))
        project.wait_for_detail(task, "waits for its checks")
        project.resolve_thread(1, thread)
        crash_at("after_pull_request_merged", lambda: project.set_status(head, "tests", "success"))
        server.wait_for_state(task, "COMPLETED", 90)
    assert [row["merged"] for row in project.list_pull_requests()] == [True]
    bodies = [
        comment["body"]
        for review in project.call_api(project.owner, "GET", "/pulls/1/reviews")
        for comment in project.call_api(project.owner, "GET", f"/pulls/1/reviews/{review['id']}/comments")
    ]
    assert ["Because." in body for body in bodies] == [False, True]
