"""Cloning, pushing and landing with a code host's token, against a real Gitea."""

import hashlib

import requests
from django.test import Client

from tasks.diagnostics import Level, run_diagnostics
from tests.code_hosts.gitea_project import GiteaProject
from tests.factories import DONE, WORK, UserFactory
from tests.landing.project import Project
from tests.support.server import SIGNAL
from workflows.models import CodeHost

TRACK_WITH_LFS = "echo '*.bin filter=lfs -text' > .gitattributes; echo large > a.bin"


class ClonedProject(Project):
    def __init__(self, server, url):
        self.server, self.workflow = server, server.create_workflow(WORK, DONE)
        body = {"name": "Private", "remote_url": url}
        self.repository = server.call_api("POST", f"/workspaces/{server.workspace}/repositories", body)


def test_private_repository_is_cloned_pushed_and_landed_with_its_lfs_objects(gitea, server):
    remote = GiteaProject(gitea, is_private=True)
    server.call_api("POST", "/code-hosts", {"kind": "gitea", "url": gitea.url, "token": remote.bot.token})
    project = ClonedProject(server, remote.clone_url)
    task = project.run_task(["sh", TRACK_WITH_LFS])

    checkout = project.run_action(task, "push")["repositories"][0]
    branch = remote.call_api(remote.owner, "GET", f"/branches/{checkout['branch']}")
    assert branch["commit"]["id"] == checkout["pushed_commit"] == checkout["head_commit"]
    assert project.run_action(task, "merge")["merge_status"] == "merged"
    url, headers = f"{gitea.url}/api/v1/repos/{remote.name}", {"Authorization": f"token {remote.owner.token}"}
    assert hashlib.sha256(b"large\n").hexdigest() in requests.get(f"{url}/raw/a.bin", headers=headers, timeout=60).text

    next_task = project.run_task(["sh", "cp a.bin copy"])
    assert (project.get_directory(next_task) / "copy").read_text() == "large\n"
    remote.protect_branch("main")
    assert "Open a pull request instead" in project.run_action(next_task, "merge")["waiting_on"]["detail"]

    remote.protect_branch("kandev/*")
    project.send_message(next_task, ["sh", "touch more"], SIGNAL)
    assert "branch protection" in project.run_action(next_task, "push")["waiting_on"]["detail"]


def test_admin_and_doctor_test_the_connection(gitea, db):
    account, client = gitea.create_user(), Client()
    code_host = CodeHost.objects.create(kind="gitea", url=gitea.url, token=account.token)
    client.force_login(UserFactory(is_staff=True, is_superuser=True))
    url = f"/admin/workflows/codehost/{code_host.id}"
    assert f'href="{url}/test/"' in client.get(f"{url}/change/").text
    assert f"as &quot;{account.login}&quot;, with the stored token" in client.get(f"{url}/test/", follow=True).text

    code_host.token = "expired-token"
    code_host.save()

    finding = next(finding for finding in run_diagnostics() if finding.subject.startswith("Code host"))
    assert finding.level == Level.FAULT and "invalid or has expired" in finding.text
