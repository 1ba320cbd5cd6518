"""From a task to its dependent, with a real Gitea, while the server is killed at random times.

`KANDEV_HISTORY_COUNT=20 pytest tests/code_hosts/test_story.py` runs more seeds.
"""

import os
import random
import time

import pytest

from tests.code_hosts.pull_request_project import SERVER_SETTINGS, PullRequestProject, build_pull_request_step
from tests.factories import DONE, WORK
from tests.support.server import SIGNAL, Server, build_script

SEED_COUNT = int(os.environ.get("KANDEV_HISTORY_COUNT", "1"))
MAX_KILL_DELAY_SECONDS = 2
pytestmark = pytest.mark.timeout(600)


def build_write_op(file_name, text):
    """A killed turn is repeated, so this may run twice."""
    return ["sh", f"echo {text} > {file_name} && git add -A && git commit -qm {text}"]


class Story:
    def __init__(self, project, seed):
        self.project, self.server, self.generator = project, project.server, random.Random(seed)

    def kill_server(self):
        time.sleep(self.generator.uniform(0, MAX_KILL_DELAY_SECONDS))
        self.server.kill()
        self.server.start()

    def open_pull_request(self):
        project, server = self.project, self.server
        project.create_commit("main", {".gitea/PULL_REQUEST_TEMPLATE.md": "- [ ] I ran it\n/merge\n"})
        project.protect_branch("main", required_approvals=1)
        workflow = server.create_workflow(WORK, build_pull_request_step(auto_merge_enabled=True), DONE)
        fields = {"repository": project.repository, "title": "Add a"}
        self.task = server.create_task(workflow, build_write_op("a.txt", "first"), SIGNAL, **fields)
        fields |= {"title": "Add b", "blocked_by": [self.task]}
        self.dependent = server.create_task(workflow, build_write_op("b.txt", "second"), SIGNAL, **fields)
        self.kill_server()
        self.head = project.wait_for_checks(self.task)

    def request_fix(self):
        """The reviewer's second comment is the script of the agent's next turn."""
        project, server, task = self.project, self.server, self.task
        project.set_status(self.head, "tests", "pending")
        project.set_status(self.head, "lint", "failure", description="2 errors")
        self.thread = project.post_line_comment(1, project.reviewer, "a.txt", 1, "Say more here.")
        project.post_comment(1, project.outsider, "From an outsider.")
        self.kill_server()
        [comment] = project.wait_for(task, lambda: server.call_api("GET", f"/tasks/{task}/comments")["comments"])
        reply_op = ["call", "reply_to_comment_kandev", {"comment_id": comment["id"], "body": "Expanded."}]
        project.post_comment(1, project.reviewer, build_script(build_write_op("a.txt", "fixed"), reply_op, SIGNAL))
        assert not self.list_rework_numbers()  # The checks have not settled.
        project.set_status(self.head, "tests", "success")
        self.kill_server()
        self.kill_server()
        self.head = project.wait_for_checks(task, self.head)

    def approve_fix(self):
        project = self.project
        for name in ("tests", "lint"):
            project.set_status(self.head, name, "success")
        project.wait_for_detail(self.task, "unresolved thread")
        project.resolve_thread(1, self.thread)
        project.wait_for_detail(self.task, "the reviews that its host requires")
        self.kill_server()
        project.approve_pull_request(1, project.reviewer)
        self.kill_server()
        assert self.server.wait_for_state(self.task, "COMPLETED", 90)["merge_status"] == "merged"
        project.wait_for_checks(self.dependent)

    def list_rework_numbers(self):
        """The attempts of one run have the same number."""
        return {run["number"] for run in self.server.list_history(self.task, "runs") if run["cause"] == "rework"}

    def audit_host(self):
        def read_api(path):
            return self.project.call_api(self.project.owner, "GET", path)

        merged, opened = sorted(self.project.list_pull_requests(), key=lambda row: row["number"])
        [pull_request] = self.server.call_api("GET", f"/tasks/{self.task}/pull-requests")["pull_requests"]
        merge_commit = pull_request["merge_commit"]
        assert (merged["title"], merged["state"], merged["head"]["sha"]) == ("Add a", "closed", self.head)
        assert merged["merge_commit_sha"] in (merge_commit, None)  # None if a kill has interrupted Gitea's merge.
        assert merged["body"].endswith("## Summary\n\nDone.\n\n- [ ] I ran it\n\\/merge")
        reviews = read_api("/pulls/1/reviews")
        comments = [comment for review in reviews for comment in read_api(f"/pulls/1/reviews/{review['id']}/comments")]
        assert [("Expanded." in comment["body"], comment["position"]) for comment in comments] == [
            (False, 1),
            (True, 1),
        ]
        assert len(read_api("/issues/1/comments")) == 2
        base_commits = [commit["sha"] for commit in read_api("/commits?sha=main")]
        assert (len(base_commits), base_commits[0]) == (3, merge_commit)
        assert self.server.get_task(self.dependent)["repositories"][0]["base_commit"] == merge_commit
        assert (opened["state"], [row["filename"] for row in read_api("/pulls/2/files")]) == ("open", ["b.txt"])

    def audit_feedback(self):
        event_kinds = [event["kind"] for event in self.server.list_history(self.task, "events")]
        assert [event_kinds.count(f"pull_request_{name}") for name in ("opened", "feedback")] == [1, 1]
        assert len(self.list_rework_numbers()) == 1
        prompts = self.server.list_messages(self.task, "prompt")
        prompt = next(prompt for prompt in prompts if "> lint: 2 errors" in prompt)
        assert "a.txt, line 1\nCode:\n> first" in prompt and prompt.count("> Say more here.") == 1
        assert not any("From an outsider." in prompt for prompt in prompts)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_each_effect_happens_once_under_random_kills(gitea, tmp_path, seed):
    with Server(tmp_path, **SERVER_SETTINGS) as server:
        story = Story(PullRequestProject(gitea, server, is_private=False, merge_strategy="squash"), seed)
        story.open_pull_request()
        story.request_fix()
        story.approve_fix()
        story.audit_host()
        story.audit_feedback()
