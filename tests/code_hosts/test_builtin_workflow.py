"""The built-in workflow "Pull request", with a real server, a scripted agent and a real Gitea."""

import pytest

from tests.code_hosts.pull_request_project import SERVER_SETTINGS, TIMEOUT_SECONDS, PullRequestProject
from tests.landing.project import build_commit_op
from tests.support.server import SIGNAL, Server


@pytest.mark.timeout(300)
def test_a_failed_check_is_fixed_and_the_pull_request_is_merged_after_an_approval(gitea, tmp_path):
    with Server(tmp_path, **SERVER_SETTINGS) as server:
        project = PullRequestProject(gitea, server)
        workflows = server.call_api("GET", f"/workspaces/{server.workspace}/workflows")["workflows"]
        [workflow] = [row for row in workflows if row["name"] == "Pull request"]
        ops = [build_commit_op("a.txt", "first"), ["next", [build_commit_op("a.txt", "fixed"), SIGNAL]], SIGNAL]
        task = server.create_task(workflow, *ops, repository=project.repository)
        project.set_status(head := project.wait_for_checks(task), "tests", "failure")
        project.set_status(head := project.wait_for_checks(task, head), "tests", "success")
        project.wait_for(task, lambda: (server.get_task(task)["waiting_on"] or {}).get("kind") == "approval")
        assert [row["merged"] for row in project.list_pull_requests()] == [False]
        server.call_api("POST", f"/tasks/{task}/approve", {})
        assert server.wait_for_state(task, "COMPLETED", TIMEOUT_SECONDS)["merge_status"] == "merged"
        assert [(row["merged"], row["head"]["sha"]) for row in project.list_pull_requests()] == [(True, head)]
