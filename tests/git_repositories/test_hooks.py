"""A repository's hooks run when work is committed and checked, and in none of our other git commands."""

import pytest

from tests.git_repositories.driver import requires_newest_git
from tests.git_repositories.scenario import finish_work, start_work

EVENTS = (
    "pre-commit prepare-commit-msg commit-msg post-commit pre-merge-commit post-merge post-checkout post-rewrite "
    "pre-rebase pre-auto-gc post-index-change reference-transaction"
)
INSTALL_AS_FILE = 'printf "#!/bin/sh\\n%s\\n" "$command" > .git/hooks/$event; chmod +x .git/hooks/$event'
INSTALL_IN_CONFIG = 'git config hook.log-$event.event $event; git config hook.log-$event.command "$command #"'


@pytest.mark.parametrize(
    "install_script",
    [pytest.param(INSTALL_AS_FILE, id="file"), pytest.param(INSTALL_IN_CONFIG, id="config", marks=requires_newest_git)],
)
def test_hooks_run_at_a_commit_and_in_no_internal_command(repository, install_script):
    # Each child process of the server has KANDEV_PROCESS. Only agents and scripts have KANDEV_TASK_ID too.
    log = repository.server.log_directory / f"{repository.directory.name}.log"
    repository.run_shell(f"""
        for event in {EVENTS}; do
            command="echo $event \\${{KANDEV_PROCESS+server}} \\${{KANDEV_TASK_ID+script}} >> {log}"
            {install_script}
        done
    """)
    repository.register()
    finish_work(start_work(repository), f"echo subtask-turn >> {log}")
    lines = log.read_text().splitlines()
    assert [line for line in lines if line.endswith("server")] == []
    assert {"pre-commit server script", "commit-msg server script"} <= set(lines[lines.index("subtask-turn") :])


def test_symlinked_hook_still_runs_after_the_repository_has_moved(repository):
    repository.run_shell("""
        printf '#!/bin/sh\\necho Hooked >> "$1"\\n' > .git/add-trailer; chmod +x .git/add-trailer
        ln -s ../add-trailer .git/hooks/commit-msg
    """)
    repository.register()
    task = repository.start_task()
    repository.move()
    task.complete("touch new")
    assert "Hooked" in repository.run_shell(f"git log -1 {task.branch}")


def test_hook_that_the_user_has_deleted_no_longer_refuses_commits(repository):
    repository.run_shell("printf '#!/bin/sh\\nfalse\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    repository.register()
    task = repository.start_task()
    repository.run_shell("rm .git/hooks/pre-commit")
    task.complete("touch new")
    assert "new" in repository.list_files(task.branch)
