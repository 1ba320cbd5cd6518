"""Repositories that differ in how they store refs, objects and files."""

import os
from urllib.parse import urlencode

import pytest

from tests.git_repositories.driver import COMMIT_ALL, Repository, list_names, requires_newest_git
from tests.git_repositories.scenario import finish_work, start_work

CREATE_DIRECTORIES = f"mkdir inside outside; echo 1 > inside/file; echo 2 > outside/file; {COMMIT_ALL}"


@pytest.mark.parametrize(
    "init_options", ["--object-format=sha256", pytest.param("--ref-format=reftable", marks=requires_newest_git)]
)
def test_task_lands_in_a_repository_with_another_storage_format(git_server, tmp_path, init_options):
    repository = Repository(git_server, tmp_path, init_options)
    repository.register()
    finish_work(start_work(repository))


def test_task_lands_in_a_bare_repository(repository):
    repository.switch_to_clone("--bare")
    repository.register()
    finish_work(start_work(repository))


def test_task_lands_in_a_shallow_clone_which_stays_shallow(repository):
    repository.run_shell(CREATE_DIRECTORIES)
    repository.switch_to_clone("--depth=1")
    repository.register(check="git log")
    finish_work(start_work(repository, 'test "$(git rev-list --count HEAD)" = 1'))
    assert repository.run_shell("git rev-parse --is-shallow-repository") == "true"


def test_task_gets_the_full_history_once_the_user_has_fetched_it(repository):
    repository.run_shell(CREATE_DIRECTORIES)
    repository.switch_to_clone("--depth=1")
    repository.register()
    task = repository.start_task()
    repository.run_shell("git fetch -q --unshallow")
    task.run_action("update-from-base")
    task.run_turn('test "$(git rev-list --count HEAD)" = 2')


def test_task_lands_in_a_linked_worktree_and_leaves_the_main_worktree_alone(repository):
    repository.run_shell("git switch -qc other; git worktree add -q ../linked main")
    main_worktree, repository.path = repository.path, repository.path.with_name("linked")
    repository.register()
    finish_work(start_work(repository))
    assert list_names(main_worktree) == {".git", "README"}


def test_task_lands_in_a_sparse_checkout_and_keeps_the_files_outside_it(repository):
    repository.run_shell(f"{CREATE_DIRECTORIES}; git sparse-checkout set --sparse-index inside")
    repository.register(check="test -f inside/file")
    finish_work(start_work(repository, "test ! -e outside; echo 3 > inside/file"), "mkdir new; echo 4 > new/file")
    assert repository.run_shell("git show main:inside/file main:outside/file main:new/file").split() == ["3", "2", "4"]
    assert not (repository.path / "outside").exists()


def test_agent_widens_its_own_sparse_checkout_only(repository):
    repository.run_shell(f"{CREATE_DIRECTORIES}; git sparse-checkout set inside")
    repository.register()
    task = repository.start_task()
    task.run_turn("git sparse-checkout add outside")
    task.run_action("update-from-base")
    task.complete("echo 3 > outside/file; git add outside/file")
    task.land()
    assert repository.run_shell("git show main:outside/file; git sparse-checkout list").split() == ["3", "inside"]


def test_files_with_any_name_are_diffed_restored_and_landed(repository):
    names = ["new\nline", os.fsdecode(b"latin-\xe9"), "--force", "*", "[ab]?", ":(top)x", 'a "b"\t\\ ', "ü"]
    repository.register()
    task = start_work(repository)
    checkpoint = task.get_last_checkpoint()
    for index, name in enumerate(names):
        (task.path / name).write_text(f"content {index}\n")
    assert len(task.list_changed_paths()) == len(names) + 2
    for path in task.list_changed_paths() - {"committed", "draft"}:
        assert task.get_diff(urlencode({"path": path}))["patch"].count("+content") == 1, path
    task.run_turn("true")
    checkpoint_with_names = task.get_last_checkpoint()
    task.run_action("restore", checkpoint_id=checkpoint["id"])
    assert not set(names) & list_names(task.path)
    task.run_action("restore", checkpoint_id=checkpoint_with_names["id"])
    task.complete_subtask("echo 1 > './-r \n*'")
    task.archive()
    task.run_action("unarchive")
    task.complete()
    task.land()
    assert list_names(repository.path) == {*names, "-r \n*", ".git", "README", "committed", "draft"}


def test_task_lands_in_a_partial_clone_that_lacks_the_files_of_its_base(repository):
    repository.run_shell(f"git config uploadpack.allowFilter true; git switch -qc other; echo 1 > other; {COMMIT_ALL}")
    repository.switch_to_clone("--filter=blob:none --branch main")
    repository.run_shell("git branch other origin/other")
    repository.register(default_branch="other")
    task = repository.start_task()
    task.complete("grep 1 other; touch new")
    task.land()
    assert repository.list_files("other") == {"README", "other", "new"}
