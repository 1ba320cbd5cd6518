"""A server's repository whose remote is on Gitea, and tasks that open pull requests there."""

from tests.code_hosts.gitea_project import GiteaProject
from tests.factories import DONE, WORK
from tests.landing.project import build_commit_op
from tests.support.server import SIGNAL, wait_until

SERVER_SETTINGS = {
    "KANDEV_PULL_REQUEST_POLL_SECONDS": "0.5",
    "KANDEV_CHECK_START_SECONDS": "600",
    "KANDEV_MERGE_RETRY_SECONDS": "15",
}
TIMEOUT_SECONDS = 90


def build_pull_request_step(events=None, **config):
    return {"events": {"on_enter": [{"type": "create_pull_request", "config": config}], **(events or {})}}


class PullRequestProject(GiteaProject):
    def __init__(self, gitea, server, is_private=True, **repository_fields):
        super().__init__(gitea, is_private)
        self.server = server
        body = {"kind": "gitea", "url": self.url, "token": self.owner.token}
        self.code_host = server.call_api("POST", "/code-hosts", body)
        body = {"name": "project", "remote_url": self.clone_url, "code_host_id": self.code_host["id"]}
        path = f"/workspaces/{server.workspace}/repositories"
        self.repository = server.call_api("POST", path, body | repository_fields)

    def start_task(self, *later_ops, step=None, file_name="a.txt", **fields):
        """Its first turn commits `file_name`. Each later turn of the same process runs `later_ops`, and signals."""
        workflow = self.server.create_workflow({**WORK, "max_visits": 50}, step or build_pull_request_step(), DONE)
        ops = [build_commit_op(file_name, "first"), ["next", [*later_ops, SIGNAL]], SIGNAL]
        return self.server.create_task(workflow, *ops, repository=self.repository, **fields)

    def wait_for(self, task, condition):
        return wait_until(condition, TIMEOUT_SECONDS, lambda: self.server.format_task_history(task), interval=0.1)

    def wait_for_detail(self, task, text):
        """Wait until the task waits for its pull request with `text` in the detail, and return that reason."""

        def get_reason():
            reason = self.server.get_task(task)["waiting_on"]
            return reason and text in reason["detail"] and reason

        return self.wait_for(task, get_reason)

    def wait_for_checks(self, task, previous_head=""):
        """Wait until the pull request waits for the checks of another head than `previous_head`, and return that."""
        self.wait_for(task, lambda: self.get_head(task) not in ("", None, previous_head))
        self.wait_for_detail(task, "waits for its checks")
        return self.get_head(task)

    def get_head(self, task):
        return self.server.get_task(task)["repositories"][0]["head_commit"]

    def list_pull_requests(self):
        return self.call_api(self.owner, "GET", "/pulls?state=all")
