"""What a user does to their repository while a task is open."""

from tests.git_repositories.driver import COMMIT_ALL
from tests.git_repositories.scenario import finish_work, start_work
from tests.support.server import wait_until

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


def test_task_lands_after_the_repository_has_moved(repository):
    repository.register()
    task = start_work(repository)
    repository.move()
    finish_work(task)


def test_deleting_an_archived_task_after_a_move_keeps_its_stash_and_other_branches(repository):
    repository.register()
    task = repository.start_task()
    task.run_turn(f"""
        git switch -qc side; echo on-side > README; {COMMIT_ALL}; git switch -q -
        echo stashed > README; git stash -q
    """)
    task.archive()
    wait_until(lambda: not repository.run_shell(f"git branch --list {task.branch}"))  # The cleanup's last git command.
    repository.move()
    repository.server.call_api("DELETE", f"/tasks/{task.id}")
    wait_until(lambda: repository.run_shell("git for-each-ref 'refs/kandev/*/kept/*'").count("/kept/") == 2)
    assert {"on-side", "stashed"} <= set(repository.run_shell(f"{PRUNE}; git grep -h . $(git rev-list --all)").split())


def test_task_lands_after_its_base_and_tags_were_rewritten_and_pruned(repository):
    repository.run_shell(f"echo 1 > dropped; {COMMIT_ALL}; git tag -am Release v1")
    repository.register()
    task = start_work(repository, 'test "$(git describe)" = v1')
    repository.run_shell(f"git reset -q --hard HEAD^; git tag -d v1; git branch -D {task.branch}; {PRUNE}")
    repository.run_shell(f"git -C '{task.path}' fsck --no-dangling")
    finish_work(task)
    assert "dropped" not in repository.list_files("main")


def test_user_switches_to_the_task_branch_and_their_commits_land_with_it(repository):
    repository.register(check="test -f from-user")
    task = start_work(repository)
    user_head = repository.run_shell(f"git switch -q {task.branch}; touch from-user; {COMMIT_ALL}; git rev-parse HEAD")
    task.run_turn(f"test -f from-user; test -f draft; {COMMIT_ALL}")
    assert repository.run_shell("git rev-parse HEAD; git status --porcelain") == user_head
    repository.run_shell(f"touch from-user-again; {COMMIT_ALL}; git switch -q main")
    task.complete("test -f from-user-again")
    task.land()
    assert repository.list_files("main") == {"README", "committed", "draft", "from-user", "from-user-again"}


def test_commits_have_the_identity_that_the_global_config_sets_for_the_repository_path(repository):
    repository.run_shell("""
        git config --remove-section user
        git config --file ../identity user.name Work; git config --file ../identity user.email work@example.com
        git config --global "includeIf.gitdir:$PWD/.path" "$PWD/../identity"
    """)
    repository.register()
    task = start_work(repository)
    task.complete()
    task.land(strategy="squash")
    identities = repository.run_shell(f"git log --format='%an %ae%n%cn %ce' main {task.branch} ^main^")
    assert identities.split("\n") == ["Work work@example.com"] * 6
