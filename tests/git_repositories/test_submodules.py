"""A repository with the submodule `library`, which has the submodule `nested`."""

import shutil

import pytest

from tasks.git.submodules import list_submodules
from tests.git_repositories.driver import COMMIT_ALL, SET_IDENTITY
from tests.git_repositories.scenario import finish_work, start_work
from tests.support.server import wait_until

SUBMODULE = "git -c protocol.file.allow=always submodule --quiet"


def build_bump_script(text):
    """Commit `text` in the nested submodule, and record that commit in `library` and in the repository's index."""
    return f"(cd library/nested; echo {text} > version; {COMMIT_ALL}); (cd library; {COMMIT_ALL}); git add library"


@pytest.fixture
def repository(repository):
    repository.run_shell(f"""
        git init -qb main ../nested; git init -qb main ../library
        (cd ../nested; {SET_IDENTITY}; echo 1 > version; {COMMIT_ALL})
        (cd ../library; {SET_IDENTITY}; echo cache > .gitignore; {SUBMODULE} add "$(realpath ../nested)"; {COMMIT_ALL})
        {SUBMODULE} add "$(realpath ../library)"; {SUBMODULE} update --init --recursive; {COMMIT_ALL}
        {SUBMODULE} foreach --recursive "{SET_IDENTITY}"
    """)
    return repository


def test_subtask_bump_reaches_the_parent_and_main_without_the_submodule_remotes(repository):
    for name in ("library", "nested"):
        shutil.rmtree(repository.path.with_name(name))
    repository.register(check="grep -x '[23]' library/nested/version")
    task = start_work(repository, build_bump_script(2))
    finish_work(task, f"grep -x 2 library/nested/version; {build_bump_script(3)}")
    assert (task.path / "library/nested/version").read_text() == "3\n"
    repository.run_shell(f"{SUBMODULE} foreach --recursive git gc -q --prune=now")
    assert repository.run_shell(f"{SUBMODULE} update --recursive --no-fetch; cat library/nested/version") == "3"


def test_lfs_object_that_is_added_in_a_submodule_reaches_the_users_submodule(repository):
    repository.register()
    track = "git lfs install --local; git lfs track '*.bin'"

    repository.start_task().complete(f"(cd library; {track}; echo new > new.bin; {COMMIT_ALL}); git add library")

    assert repository.run_shell("cat .git/modules/library/lfs/objects/*/*/*") == "new"


def test_restore_reverts_a_bump_and_every_submodule_commit_is_kept(repository):
    repository.register()
    task = start_work(repository)
    checkpoint = task.get_last_checkpoint()
    task.run_turn(f"""
        {build_bump_script("abandoned")}; git commit -qm Bump
        git reset -q --hard HEAD^; {SUBMODULE} update --recursive
        {build_bump_script("final")}; git commit -qm Bump
    """)
    task.run_action("restore", checkpoint_id=checkpoint["id"])
    assert (task.path / "library/nested/version").read_text() == "1\n"
    history = repository.run_shell("git -C library/nested log --all --patch")
    assert "+abandoned" in history
    assert "+final" in history


def test_archive_removes_a_task_with_submodules_and_keeps_their_ignored_files(repository):
    repository.register()
    task = repository.start_task()
    task.run_turn("echo 1 > library/cache")
    task.archive()
    repository.move()
    task.run_action("unarchive")
    task.run_turn('test -f library/cache; test -f library/nested/version; test -z "$(git status --porcelain)"')


def test_archive_keeps_the_files_of_a_task_with_uncommitted_changes_in_a_submodule(repository):
    repository.register()
    task = repository.start_task()
    task.run_turn("echo 2 > library/nested/version")
    task.run_action("archive")
    wait_until(lambda: "Its directory was kept" in task.format_history(), explain=task.format_history)
    assert (task.path / "library/nested/version").read_text() == "2\n"


def test_commit_in_a_submodule_that_only_the_agent_has_initialized_outlives_the_task(repository):
    repository.run_shell(f"{SUBMODULE} deinit --all")
    repository.register(sandbox={"readable_paths": [str(repository.path.parent)]})  # The agent clones from there.
    task = repository.start_task()
    task.run_turn(f"""
        test ! -e library/.git; {SUBMODULE} update --init --recursive
        {SUBMODULE} foreach --recursive "{SET_IDENTITY}"; {build_bump_script("unpushed")}
    """)
    task.archive()
    task.run_action("unarchive")
    task.run_turn("grep -x unpushed library/nested/version")
    path = task.path
    repository.server.call_api("DELETE", f"/tasks/{task.id}")
    wait_until(lambda: not path.exists())
    assert "+unpushed" in repository.run_shell("git gc -q --prune=now; git log --all --patch")


def test_submodule_whose_name_is_not_a_relative_path_is_skipped(tmp_path):
    names = ("../x", "/absolute", "x/..", "", "vendor/library")
    (tmp_path / ".gitmodules").write_text("".join(f'[submodule "{name}"]\npath = library\n' for name in names))
    assert list_submodules(tmp_path) == {"vendor/library": "library"}
