"""What git itself says about the user's repository after a run, independently of the server's database."""

import subprocess
from collections import Counter
from tempfile import TemporaryDirectory

from tests.chaos.workload import CHECK_COMMAND
from tests.factories import run_git


class GitOracle:
    def __init__(self, repository_path):
        self.repository_path = repository_path
        self.reachable_commits = self.list_commits("--all")
        # One (commit, message) for each move of main, without its creation. Only landings move it.
        reflog = self._list_lines("log", "--walk-reflogs", "--format=%H %gs", "main")
        self.landings = [tuple(line.split(" ", 1)) for line in reflog[:-1]]
        additions = self._list_lines("log", "--diff-filter=A", "--no-renames", "--name-only", "--format=", "main")
        self.addition_counts = Counter(additions)

    def _list_lines(self, *arguments):
        return run_git(self.repository_path, *arguments).splitlines()

    def list_commits(self, revision):
        return set(self._list_lines("rev-list", revision))

    def list_files(self, branch):
        return self._list_lines("ls-tree", "--name-only", branch)

    def list_uncommitted_changes(self):
        return self._list_lines("status", "--porcelain")

    def count_landings(self, branch):
        return sum(message == f"kandev: merge {branch}" for _, message in self.landings)

    def count_additions(self, file_name):
        """The number of commits on main that add the file."""
        return self.addition_counts[file_name]

    def is_content_on_main(self, branch):
        """A squash or a rebase leaves no ancestry, so this compares the files. No task changes another's file."""
        return set(self._list_lines("ls-tree", branch)) <= set(self._list_lines("ls-tree", "main"))

    def list_commits_dropped_from_main(self):
        return sorted({commit for commit, _ in self.landings} - self.list_commits("main"))

    def list_unreachable_commits(self, git_directory):
        """The commits that a task's HEAD or branches have ever had, and that no ref of the repository has."""
        commits = run_git(git_directory, "--git-dir=.", "rev-list", "--reflog", "--branches").split()
        return sorted(set(commits) - self.reachable_commits)

    def list_failing_landings(self):
        """Run the check on each commit to which a landing has moved main."""
        return [
            f"the check fails at {commit} ({message})"
            for commit, message in self.landings
            if self._has_failing_check(commit)
        ]

    def _has_failing_check(self, commit):
        archive = subprocess.check_output(["git", "archive", commit], cwd=self.repository_path)
        with TemporaryDirectory() as directory:
            subprocess.run(["tar", "--extract"], input=archive, cwd=directory, check=True)
            return subprocess.run(CHECK_COMMAND, shell=True, cwd=directory, capture_output=True).returncode != 0
