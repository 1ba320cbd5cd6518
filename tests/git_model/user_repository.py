"""The user's repository and checkout, and the git commands with which the user and the oracle work in them."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.factories import create_checkout

SCRIPTS_DIRECTORY = Path(__file__).parent / "scripts"
USER_NAME = "User"  # In a reflog, this distinguishes the user's moves of a branch from the server's.
_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": USER_NAME,
    "GIT_COMMITTER_NAME": USER_NAME,
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_SEQUENCE_EDITOR": "sed -i.bak 1s/^pick/edit/",
    "EMAIL": "user@localhost",
}


def try_git(directory, *arguments):
    return subprocess.run(["git", *arguments], cwd=directory, env=_ENVIRONMENT, capture_output=True, text=True)


def run_git(directory, *arguments):
    result = try_git(directory, *arguments)
    assert not result.returncode, f"git {' '.join(arguments)} failed in {directory}: {result.stderr}"
    return result.stdout.rstrip()


@dataclass(eq=False)
class Branch:
    """One of the user's branches. It keeps its identity when it is renamed."""

    name: str


class UserRepository:
    def __init__(self, directory):
        files = {".gitignore": "*.local\n.env\n.venv/\n", "shared": "initial\n", "notes": "initial\n"}
        self.path = create_checkout(directory / "repository", files)
        library = create_checkout(directory / "library")
        self.run_git("-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor")
        self.run_git("commit", "--message", "Add the submodule")
        self.run_git("config", "user.name", "Configured")
        self.run_git("config", "user.email", "configured@localhost")
        self.run_git("branch", "private")
        self.initial_commit = self.run_git("rev-parse", "HEAD")
        self.initial_submodule_commit = self.run_git("rev-parse", "HEAD:vendor")
        shutil.copy(SCRIPTS_DIRECTORY / "pre-commit", self.path / ".git/hooks")
        (self.path / ".env").write_text("TOKEN=1\n")
        self.branches = [Branch("main"), Branch("private")]
        self.current_branch = self.branches[0]  # None on a detached HEAD, or on a task's branch.
        self.is_rebasing = False
        self.colliding_paths = set()  # Uncommitted files that a landing may need to write.

    def run_git(self, *arguments):
        return run_git(self.path, *arguments)

    def list_files(self, commit):
        return set(self.run_git("ls-tree", "--name-only", commit).split())

    def is_ancestor(self, ancestor, descendant):
        return not try_git(self.path, "merge-base", "--is-ancestor", ancestor, descendant).returncode

    def write_file(self, name, content):
        (self.path / name).write_text(f"{content}\n")

    def commit_file(self, name, content, *options):
        self.write_file(name, content)
        self.run_git("add", name)
        self.run_git("commit", "--no-verify", "--message", f"Write {content}", *options, "--only", name)

    def abort_rebase(self):
        if self.is_rebasing:
            self.run_git("rebase", "--abort")
            self.is_rebasing = False

    def remove_obstacles(self):
        """Leave nothing in the checkout that may block a landing. Unrelated edits stay."""
        self.abort_rebase()
        for name in self.colliding_paths:
            if try_git(self.path, "checkout", "HEAD", "--", name).returncode:
                (self.path / name).unlink(missing_ok=True)
        self.colliding_paths.clear()

    def switch_branch(self, branch):
        if self.is_rebasing or branch is not self.current_branch:
            self.remove_obstacles()
            self.run_git("switch", branch.name)
            self.current_branch = branch

    def read_checkout_state(self):
        """All that a landing must not change: HEAD's name, the stash, and each file that differs from HEAD."""
        options = ("--porcelain=v2", "--branch", "--show-stash", "--ignored", "--ignore-submodules=all")
        state = {}
        for line in self.run_git("status", *options).splitlines():
            path = self.path / line.split()[-1]
            if not line.startswith("# branch.oid") or not self.current_branch:
                state[line] = path.read_text() if path.is_file() else None
        return state
