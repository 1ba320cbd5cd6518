"""Repositories whose files pass through a filter. These tests need `git-lfs` and `git-crypt`."""

import pytest

from tests.git_repositories.driver import COMMIT_ALL
from tests.git_repositories.scenario import finish_work, start_work

SET_UP_LFS = f"git lfs install --local; git lfs track '*.bin'; echo old > old.bin; {COMMIT_ALL}"


def test_new_lfs_objects_reach_the_repository_and_its_checkout(repository):
    repository.run_shell(SET_UP_LFS)
    repository.register(check="grep -x old old.bin && grep -x new new.bin")
    task = start_work(repository, "grep -x old old.bin; echo new > new.bin")
    finish_work(task, "grep -x new new.bin; echo subtask > subtask.bin")
    assert repository.run_shell("cat new.bin subtask.bin").split() == ["new", "subtask"]
    assert repository.run_shell("git show main:subtask.bin").startswith("version https://git-lfs")
    repository.run_shell("git lfs fsck")


@pytest.mark.parametrize("storage", ["elsewhere", "$PWD/../storage"])
def test_lfs_objects_are_read_from_and_added_to_a_configured_storage(repository, storage):
    repository.run_shell(f'git config lfs.storage "{storage}"; {SET_UP_LFS}')
    repository.register()
    task = repository.start_task()
    task.complete("grep -x old old.bin; echo new > new.bin")
    task.land()
    assert repository.run_shell("cat new.bin") == "new"


def test_reading_a_diff_stores_no_lfs_object(repository):
    repository.run_shell(SET_UP_LFS)
    repository.register()
    task = repository.start_task()
    roots = (repository.path, repository.server.data_directory)
    stored_objects = {path for root in roots for path in root.glob("**/lfs/objects/*/*/*")}
    (task.path / "old.bin").write_text("odd\n")  # With an unchanged size, `git status` runs the filter too.
    (task.path / "new.bin").write_text("new\n")
    assert task.list_changed_paths() == {"old.bin", "new.bin"}
    assert {path for root in roots for path in root.glob("**/lfs/objects/*/*/*")} == stored_objects


def test_git_crypt_secrets_are_readable_in_the_files_and_encrypted_in_every_object(repository):
    repository.run_shell(
        "git-crypt init; echo '*.key filter=git-crypt diff=git-crypt' > .gitattributes; "
        f"echo plaintext-old > old.key; {COMMIT_ALL}"
    )
    repository.register(check="grep plaintext old.key")
    task = start_work(repository, "grep plaintext old.key; echo plaintext-new > new.key")
    finish_work(task, "echo plaintext-subtask > subtask.key")
    assert repository.run_shell("cat new.key subtask.key").split() == ["plaintext-new", "plaintext-subtask"]
    task.run_turn("echo plaintext-uncommitted > uncommitted.key")
    assert "uncommitted.key" in task.list_changed_paths(f"checkpoint_id={task.get_last_checkpoint()['id']}")
    assert "plaintext" not in task.get_diff()["patch"]
    objects = repository.run_shell(f"git -C '{task.path}' cat-file --batch-all-objects --batch")  # Also borrowed ones.
    assert (objects.count("\0GITCRYPT\0"), objects.count("plaintext")) == (4, 0)


def test_lfs_object_that_the_user_has_not_downloaded_is_fetched_outside_the_sandbox(repository):
    repository.run_shell(SET_UP_LFS)
    repository.switch_to_clone("")
    repository.run_shell("git lfs install --local; rm -rf .git/lfs/objects; mkdir -p .git/lfs")
    repository.register()
    repository.start_task().run_turn("grep -x old old.bin")
