"""Generated, ignored and large files, and the disk space of a task's files."""

import os
import time
from datetime import timedelta

from tasks.git import removal
from tests.git_repositories.driver import COMMIT_ALL
from tests.git_repositories.scenario import TASK_FILES, finish_work, start_work


def test_files_of_the_setup_script_and_copy_files_are_never_committed(repository):
    repository.run_shell(f"""
        echo .venv/ > .gitignore; {COMMIT_ALL}; mkdir .venv; echo real > .venv/python
        echo .env >> .git/info/exclude; echo token > .env
    """)
    repository.register(
        sandbox={"readable_paths": [str(repository.path / ".venv")]},
        check="test -f .venv/python && test -f .env && touch report",
        setup_script='ln -s "$KANDEV_REPOSITORY/.venv" .venv && touch "built [1]*"',
        copy_files=[".env"],
    )
    finish_work(start_work(repository, "test -L .venv; test -f .env"))
    committed_paths = set(repository.run_shell("git log --all --format= --name-only").split())
    assert committed_paths == {"README", ".gitignore", "mistake", *TASK_FILES}
    assert repository.run_shell("test ! -L .venv; cat .venv/python .env").split() == ["real", "token"]


def test_agent_ignored_files_are_kept_in_the_trash_and_come_back_on_unarchive(repository):
    repository.run_shell(f"printf 'notes\\nbuild\\npackages\\n' > .gitignore; {COMMIT_ALL}")
    repository.register(setup_script="mkdir -p packages/lib build/output && touch packages/lib/a.py build/output/a")
    task = repository.start_task()
    task.run_turn("touch notes build/output/result; mkdir packages/lib/__pycache__; touch packages/lib/__pycache__/a")
    for _ in range(2):  # The second time, the agent's files are older than the last setup.
        task.archive()
        task.run_action("unarchive")
        task.run_turn("test -f notes; test -f build/output/result; test -f README; test -f packages/lib/a.py")
    assert not (task.path / "packages/lib/__pycache__").exists()  # What only the setup script wrote was not kept.


def test_trash_is_purged_after_seven_days(repository, settings):
    repository.run_shell(f"echo notes > .gitignore; {COMMIT_ALL}")
    repository.register()
    task = repository.start_task()
    task.run_turn("echo 1 > notes")
    task.archive()
    settings.DATA_DIR = repository.server.data_directory
    kept_directory = settings.DATA_DIR / "trash" / task.path.name
    for age, expected_paths in ((timedelta(days=6.9), [kept_directory / "notes"]), (timedelta(days=7.1), [])):
        os.utime(kept_directory, (time.time() - age.total_seconds(),) * 2)
        removal.purge_trash()
        assert list(kept_directory.glob("*")) == expected_paths
    task.run_action("unarchive")
    task.run_turn("test -f README; test ! -e notes")


def test_changing_large_file_is_named_as_skipped_and_diff_reads_store_nothing(repository):
    repository.register()
    task = repository.start_task()
    task.run_turn("truncate -s 50M large")
    assert task.get_last_checkpoint()["skipped_paths"] == ["large"]
    count_objects = f"git count-objects -v; git -C '{task.path}' count-objects -v"
    object_counts = repository.run_shell(count_objects)
    for index in range(3):
        repository.run_shell(f"cd '{task.path}'; echo {index} >> large; echo {index} > small")
        assert (task.get_diff()["skipped_paths"], task.list_changed_paths()) == (["large"], {"small"})
    assert repository.run_shell(count_objects) == object_counts
    sizes = repository.run_shell(f"git -C '{task.path}' cat-file --batch-all-objects --batch-check='%(objectsize)'")
    assert max(map(int, sizes.split())) < 1000


def test_merged_subtask_files_are_freed_and_come_back_when_it_is_reopened(repository):
    repository.run_shell(f"echo notes > .gitignore; {COMMIT_ALL}")
    repository.register(setup_script="touch built")
    task = repository.start_task()
    subtask = task.complete_subtask("echo v1 > result; touch notes")
    assert subtask.list_changed_paths() == {"result"}
    subtask.complete("grep -x v1 result; test -f notes; test -f built; echo v2 > result")
    task.wait_until_idle()
    subtask.wait_until_removed()
    assert (task.path / "result").read_text() == "v2\n"


def test_agent_file_in_a_directory_that_the_setup_created_lands_without_the_generated_ones(repository):
    repository.register(
        check="touch src/package/report",
        setup_script="mkdir -p src/package vendor && touch src/package/generated.py && cd vendor && touch $(seq 201)",
    )
    task = repository.start_task()
    task.complete("touch src/package/work.py vendor/cache")
    assert task.list_changed_paths() == {"src/package/work.py"}
    task.land()
    assert repository.list_files("main") == {"README", "src/package/work.py"}
