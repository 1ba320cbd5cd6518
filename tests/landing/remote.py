"""A bare repository with a colleague's clone, and a project that has it as its remote."""

from tests.factories import DONE, create_checkout, run_git
from tests.landing.project import CHECKED_WORK, Project
from tests.runner.helpers import commit_files


class Remote:
    def __init__(self, directory, name="remote", files=None):
        self.path = directory / "org" / f"{name}.git"
        self.clone = create_checkout(directory / f"{name}-colleague", files)
        run_git(directory, "clone", "-q", "--bare", self.clone, self.path)
        run_git(self.clone, "remote", "add", "origin", self.path)

    def git(self, *arguments):
        return run_git(self.path, *arguments)

    def list_files(self, ref):
        return self.git("ls-tree", "-r", "--name-only", ref).split()

    def list_branches(self):
        return self.git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()

    def push_files(self, branch, files, start=""):
        """The colleague commits on top of `start`, by default the branch's head, and pushes by force."""
        run_git(self.clone, "fetch", "-q", "origin")
        run_git(self.clone, "checkout", "-q", "--detach", start or f"origin/{branch}")
        commit = commit_files(self.clone, files)
        run_git(self.clone, "push", "-qf", "origin", f"HEAD:refs/heads/{branch}")
        return commit

    def install_hook(self, script):
        hook = self.path / "hooks/pre-receive"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)


class RemoteProject(Project):
    """With `local_path`, the repository is the user's clone of `remote`. Otherwise it is `url`."""

    def __init__(self, server, remote, url="", local_path=None, **fields):
        self.server, self.remote, self.path = server, remote, local_path
        if local_path:
            run_git(remote.path, "clone", "-q", remote.path, local_path)
            self.git("remote", "set-url", "origin", url or remote.path)
            self.git("config", "user.name", "Owner")
            self.git("config", "user.email", "owner@localhost")
        location = {"local_path": str(local_path)} if local_path else {"remote_url": url or str(remote.path)}
        body = {"name": "Project", **location, **fields}
        self.repository = server.call_api("POST", f"/workspaces/{server.workspace}/repositories", body)
        self.workflow = server.create_workflow(CHECKED_WORK, DONE)

    def push_task(self, task):
        """Push, and return the task's checkout once the remote has its head."""
        [checkout, *_] = self.run_action(task, "push")["repositories"]
        assert checkout["pushed_commit"] == checkout["head_commit"], self.server.format_task_history(task)
        assert self.remote.git("rev-parse", checkout["branch"]) == checkout["head_commit"]
        return checkout

    def get_wait_reason(self, task):
        reason = self.server.get_task(task)["waiting_on"]
        assert reason["needs_person"], reason
        return f"{reason['kind']}: {reason['detail']}"
