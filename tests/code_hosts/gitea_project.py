"""Acts on a Gitea repository as its users and its CI do. `MockProject` has the same methods for the other hosts."""

import base64
import functools
from datetime import UTC, datetime
from urllib.parse import quote

import requests

from tests.support.server import wait_until

WORKFLOW = "name: ci\non: push\njobs:\n  {name}:\n    runs-on: test\n    steps:\n      - run: make\n"


@functools.cache
def get_accounts(gitea):
    return [gitea.create_user(prefix) for prefix in ("owner", "bot", "reviewer", "outsider")]


class GiteaProject:
    """A public repository of `owner`, with README.md on `main`. `bot` and `reviewer` can write, `outsider` cannot."""

    kind = "gitea"

    def __init__(self, gitea, is_private=False):
        self.gitea, self.url = gitea, gitea.url
        self.owner, self.bot, self.reviewer, self.outsider = get_accounts(gitea)
        fields = {"name": gitea.create_name("project"), "auto_init": True, "private": is_private}
        data = gitea.call_api(gitea.admin, "POST", f"/admin/users/{self.owner.login}/repos", fields)
        self.name, self.clone_url = data["full_name"], data["clone_url"]
        for account in (self.bot, self.reviewer):
            self.call_api(self.owner, "PUT", f"/collaborators/{account.login}", {"permission": "write"})

    def call_api(self, account, method, path, body=None):
        return self.gitea.call_api(account, method, f"/repos/{self.name}{path}", body)

    def create_fork(self, account):
        return self.call_api(account, "POST", "/forks", {})["full_name"]

    def create_commit(self, branch, files, repository=None):
        """Write `files` on `branch`, which starts at `main` if it is new. Return the commit."""
        call_api, path = functools.partial(self.gitea.call_api, self.gitea.admin), f"/repos/{repository or self.name}"
        is_new = (
            requests.get(
                f"{self.url}/api/v1{path}/branches/{quote(branch, safe='')}",
                headers={"Authorization": f"token {self.gitea.admin.token}"},
                timeout=60,
            ).status_code
            == requests.codes.not_found
        )
        changes = [
            {"operation": "upload", "path": name, "content": base64.b64encode(text.encode()).decode()}
            for name, text in files.items()
        ]
        fields = {"branch": "main", "new_branch": branch} if is_new else {"branch": branch}
        return call_api("POST", f"{path}/contents", fields | {"files": changes})["commit"]["sha"]

    def set_status(self, commit, name, state, url="", description=""):
        """`state` is pending, success or failure."""
        fields = {"context": name, "state": state, "target_url": url, "description": description}
        self.call_api(self.owner, "POST", f"/statuses/{commit}", fields)

    def fail_job(self, branch, name, log):
        """Commit an Actions workflow to `branch`, and report its job's failure as a runner does. Return the commit."""
        token = self.call_api(self.owner, "POST", "/actions/runners/registration-token")["token"]
        headers = {}

        def call_service(method, body):
            url = f"{self.url}/api/actions/runner.v1.RunnerService/{method}"
            response = requests.post(url, json=body, headers=headers, timeout=60)
            assert response.ok, response.text
            return response.json()

        runner = call_service("Register", {"name": "test", "token": token, "labels": ["test"]})["runner"]
        headers.update({"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]})
        commit = self.create_commit(branch, {".gitea/workflows/ci.yml": WORKFLOW.format(name=name)})
        task_id = wait_until(lambda: call_service("FetchTask", {}).get("task"), interval=0.2)["id"]
        now = datetime.now(UTC).isoformat()
        rows = [{"time": now, "content": line} for line in log.splitlines()]
        call_service("UpdateLog", {"taskId": task_id, "rows": rows, "noMore": True})
        call_service("UpdateTask", {"state": {"id": task_id, "result": "RESULT_FAILURE", "stoppedAt": now}})
        return commit

    def post_comment(self, number, account, body):
        self.call_api(account, "POST", f"/issues/{number}/comments", {"body": body})

    def post_line_comment(self, number, account, path, line, body, side="new"):
        """Return the argument of `resolve_thread`."""
        comment = {"path": path, f"{side}_position": line, "body": body}
        review = self.call_api(account, "POST", f"/pulls/{number}/reviews", {"event": "COMMENT", "comments": [comment]})
        return self.call_api(account, "GET", f"/pulls/{number}/reviews/{review['id']}/comments")[0]["id"]

    def resolve_thread(self, number, comment_id):
        fields = {"origin": "timeline", "action": "Resolve", "comment_id": comment_id}
        self.gitea.submit_form(self.reviewer, f"/{self.name}/issues/resolve_conversation", fields)

    def approve_pull_request(self, number, account):
        self.call_api(account, "POST", f"/pulls/{number}/reviews", {"event": "APPROVED"})

    def request_changes(self, number, account, body):
        self.call_api(account, "POST", f"/pulls/{number}/reviews", {"event": "REQUEST_CHANGES", "body": body})

    def dismiss_review(self, number, review_id):
        self.call_api(self.owner, "POST", f"/pulls/{number}/reviews/{review_id}/dismissals", {"message": "Outdated"})

    def close_pull_request(self, number):
        self.call_api(self.owner, "PATCH", f"/pulls/{number}", {"state": "closed"})

    def protect_branch(self, branch, required_approvals=0, **fields):
        """Nobody can then push to it."""
        fields |= {"rule_name": branch, "required_approvals": required_approvals}
        self.call_api(self.owner, "POST", "/branch_protections", fields)

    def disable_strategy(self, strategy):
        field = {"merge": "allow_merge_commits", "squash": "allow_squash_merge", "rebase": "allow_rebase"}[strategy]
        self.call_api(self.owner, "PATCH", "", {"has_pull_requests": True, field: False})

    def create_webhook(self, url, secret):
        configuration = {"url": url, "content_type": "json", "secret": secret}
        events = ["push", "status", "pull_request", "pull_request_comment", "pull_request_review"]
        self.call_api(
            self.owner, "POST", "/hooks", {"type": "gitea", "active": True, "config": configuration, "events": events}
        )
