"""The chaos audit's git oracle detects each kind of violation, when one is made by hand."""

import pytest

from tests.chaos.git_oracle import GitOracle
from tests.factories import create_checkout, run_git
from tests.runner.helpers import commit_files


@pytest.fixture
def repository_path(tmp_path):
    return create_checkout(tmp_path / "repository", {"initial.number": "0\n"})


def test_a_failing_commit_is_reported_although_a_later_one_fixes_it(repository_path):
    failing_commit = commit_files(repository_path, {"task.number": "0\n"})
    commit_files(repository_path, {"task.number": "1\n"})
    [message] = GitOracle(repository_path).list_failing_landings()
    assert failing_commit in message


def test_a_commit_that_main_has_dropped_is_reported(repository_path):
    commit = commit_files(repository_path, {"task.number": "1\n"})
    run_git(repository_path, "reset", "--quiet", "--hard", "HEAD~")
    assert GitOracle(repository_path).list_commits_dropped_from_main() == [commit]


def test_a_task_commit_is_unreachable_until_a_ref_has_it_and_unmerged_until_main_has_it(repository_path, tmp_path):
    run_git(tmp_path, "clone", "--quiet", repository_path, "task")
    commit, git_directory = commit_files(tmp_path / "task", {"work": ""}), tmp_path / "task" / ".git"
    assert GitOracle(repository_path).list_unreachable_commits(git_directory) == [commit]
    run_git(repository_path, "fetch", "--quiet", git_directory, "main:task")
    assert GitOracle(repository_path).list_unreachable_commits(git_directory) == []
    assert not GitOracle(repository_path).is_content_on_main("task")
    run_git(repository_path, "merge", "--quiet", "task")
    assert GitOracle(repository_path).is_content_on_main("task")
