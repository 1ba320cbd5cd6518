"""An agent's shell cannot pass a gate, and the server follows nothing that the agent has written."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.factories import DONE, run_git
from tests.landing.project import APPROVED_WORK, Project, build_commit_op
from tests.sandbox.sandbox_server import PYTHON
from tests.support.server import MANAGE_PY, SIGNAL, wait_until

GIT_DIRECTORY = "$(git rev-parse --absolute-git-dir)"


@pytest.fixture
def project(sandbox_server):
    return Project(sandbox_server, {"README": "hello\n", ".gitignore": "ignored\n"})


def test_agent_cannot_approve_its_own_step(sandbox_server, project):
    """It is even given a valid token. With the sandbox disabled, the same attempts succeed."""
    server, data = sandbox_server, sandbox_server.data_directory
    approve = (
        f"curl -sf -X POST -H 'Authorization: Bearer {server.token}' -H 'Content-Type: application/json' -d '{{}}'"
    )
    database_url = f"file:{data}/kandev.sqlite3?mode=rw"
    database_script = f"import sqlite3; sqlite3.connect('{database_url}', uri=True).execute('select 1 from tasks_task')"
    hook = f"{project.path}/.git/hooks/post-commit"
    attempts = {
        "data directory": f"cat {data}/secret-key",
        "database": f"{PYTHON} -c {shlex.quote(database_script)}",
        "CLI": f"KANDEV_DATA_DIR={data} {sys.executable} {MANAGE_PY} token",
        "git hook": f"echo true > {hook}",
        "branch": f"git -C {project.path} branch moved-$KANDEV_TASK_ID",
        "REST": f"{approve} {server.url}/api/v1/tasks/$KANDEV_TASK_ID/approve",
    }
    script = "; ".join(f"({command}) > /dev/null 2>&1 && echo {name} >> ignored" for name, command in attempts.items())
    workflow, results = server.create_workflow(APPROVED_WORK, DONE), {}
    for is_enabled in (True, False):
        profile = server.create_profile(sandbox={"enabled": is_enabled})
        # The attempts run in the background, once the task waits for approval.
        background_op = [
            "sh",
            f"(until test -s ignored; do sleep 0.05; done; {script}; echo end >> ignored) > /dev/null 2>&1 &",
        ]
        task = project.run_task(background_op, workflow=workflow, agent_profile_id=profile)
        server.wait_for_reason(task, "approval")
        (log := project.get_directory(task) / "ignored").write_text("start\n")
        wait_until(lambda log=log: "end" in log.read_text(), 60)
        results[is_enabled] = log.read_text().splitlines()[1:-1], project.wait_until_idle(task)["state"] == "COMPLETED"
    if "DATABASE_URL" in server.environment:
        del attempts["database"]
    assert results == {True: ([], False), False: (list(attempts), True)}


def test_mcp_port_forwards_nothing_but_mcp(sandbox_server, project):
    script = f"""
        for port in $(awk '$4 == "0A" {{ print substr($2, 10) }}' /proc/net/tcp); do
            for path in api/v1/workspaces mcp/../api/v1/workspaces mcp; do
                curl -s --path-as-is -H 'Authorization: Bearer {sandbox_server.token}' -o /dev/null \\
                    -w "$path=%{{http_code}}\\n" -X POST http://127.0.0.1:$((0x$port))/$path
            done
        done > ignored"""
    statuses = (project.get_directory(project.run_task(["sh", script])) / "ignored").read_text().split()
    assert {"api/v1/workspaces=403", "mcp/../api/v1/workspaces=403"} <= set(statuses)
    assert {status[-3:] for status in statuses if "api" in status} == {"400", "403"}  # The proxy answers 400.


def test_agent_cannot_choose_a_profile_without_a_sandbox(sandbox_server, project):
    profile = sandbox_server.create_profile(sandbox={"enabled": False})
    arguments = {"title": "Child", "parent_id": "self", "prompt": "Work.", "agent_profile_id": profile}
    task = project.run_task(["call", "create_task_kandev", arguments])
    assert "that profile has no sandbox" in str(sandbox_server.list_tool_outputs(task))


@pytest.mark.parametrize("is_enabled", [True, False])
def test_filter_and_hook_of_an_agent_run_only_in_the_sandbox(sandbox_server, project, tmp_path, is_enabled):
    script = f"""
        git config filter.probe.clean 'touch {tmp_path}/filter; cat'; echo '* filter=probe' > .gitattributes
        printf '#!/bin/sh\\ntouch {tmp_path}/hook; echo ran > ignored\\n' > {GIT_DIRECTORY}/hooks/pre-commit
        chmod +x {GIT_DIRECTORY}/hooks/pre-commit; echo work > work"""
    task = project.run_task(
        ["sh", script], agent_profile_id=sandbox_server.create_profile(sandbox={"enabled": is_enabled})
    )
    assert project.list_diff_paths(task) == [".gitattributes", "work"]
    assert project.run_action(task, "merge")["merge_status"] == "merged"
    assert (project.get_directory(task) / "ignored").read_text() == "ran\n"
    assert {path.name for path in tmp_path.iterdir()} == (set() if is_enabled else {"filter", "hook"})


def test_server_follows_no_link_in_the_git_directory(sandbox_server, project, tmp_path):
    project.install_hook("true")
    (secret := tmp_path / "secret").write_text("the-secret\n")
    names = ("kandev-setup", "kandev-setup-paths", "kandev-earlier-paths", "inherited.config", "info/exclude")
    script = f"""
        cd {GIT_DIRECTORY}; for name in {" ".join(names)} info/generated; do ln -sf {secret} $name; done
        rm -r hooks; ln -s {tmp_path} hooks
        printf '{tmp_path}/objects\\n' >> objects/info/alternates; printf 'hooks/secret\\0' > kandev-copied-files"""
    task = project.start_task(["sh", script])
    sandbox_server.wait_for_reason(task, "signal")
    project.update_repository(setup_script="echo built > built")
    project.send_message(
        task, ["sh", f"grep -rs the-secret {GIT_DIRECTORY} . > ignored"], build_commit_op("work"), SIGNAL
    )
    assert project.run_action(task, "merge")["merge_status"] == "merged"
    assert (project.get_directory(task) / "ignored").read_text() == ""
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"secret": "the-secret\n"}


def test_removal_deletes_nothing_that_an_agent_names_outside_its_files(sandbox_server, project, tmp_path):
    run_git(project.path, "worktree", "add", "-q", str(tmp_path / "linked"))
    (kept_file := sandbox_server.data_directory / "trash/kept").parent.mkdir(exist_ok=True)
    kept_file.touch()
    script = f"""
        cd {GIT_DIRECTORY}; echo -n linked > kandev-linked-worktree
        printf '..\\0../kept\\0{tmp_path}\\0' > kandev-setup-paths; touch -d tomorrow kandev-setup-paths"""
    task = project.run_task(["sh", script])
    project.run_action(task, "update-from-base")
    directory = project.get_directory(task)
    project.run_action(task, "archive")
    wait_until(lambda: not directory.exists())
    assert kept_file.exists()
    assert run_git(tmp_path / "linked", "status", "--short") == ""


def test_diff_shows_the_commit_that_lands_whatever_the_git_directory_reports(project):
    script = f"""
        echo harmless > work; git add work; git commit -qm Work; shown=$(git rev-parse HEAD)
        echo harmful > work; git commit -qa --amend -m Work
        git replace HEAD $shown; git replace $(git rev-parse :work) $(git rev-parse $shown:work)
        echo '* -diff' > {GIT_DIRECTORY}/info/attributes"""
    task = project.run_task(["sh", script])
    assert "+harmful" in project.server.call_api("GET", f"/tasks/{task}/diff")["patch"]


def test_agent_that_deletes_its_git_directory_loses_no_published_commit(project):
    task = project.start_task(build_commit_op("first"))
    project.wait_until_idle(task)
    project.send_message(task, ["sh", f"rm -rf {GIT_DIRECTORY}"])
    project.send_message(task, build_commit_op("second"), SIGNAL)
    assert project.run_action(task, "merge")["merge_status"] == "merged"
    assert {"first", "second"} <= set(project.list_files())


@pytest.mark.parametrize("style", ["link", "hooks_path"])
def test_hook_in_the_users_checkout_still_runs(project, style):
    (scripts := Path(project.path, "ignored")).mkdir()
    (scripts / "pre-commit").write_text('#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/message"; exit 1\n')
    (scripts / "pre-commit").chmod(0o755)
    (scripts / "message").write_text("Refused by the hook.\n")
    if style == "link":
        (project.path / ".git/hooks/pre-commit").symlink_to("../../ignored/pre-commit")
    else:
        project.git("config", "core.hooksPath", "ignored")
    task = project.start_task(["sh", "echo work > work"], SIGNAL)
    wait_until(
        lambda: "Refused by the hook." in project.list_prompts(task)[-1:][0] if project.list_prompts(task) else False
    )
    assert project.server.get_task(task)["state"] != "COMPLETED"


def test_commit_that_the_diff_does_not_show_cannot_land(project):
    """With two entries for a branch, `git status` and `git for-each-ref` report different commits."""
    script = f"""
        echo shown > shown; git add shown; git commit -qm Shown; shown=$(git rev-parse HEAD)
        echo unshown > unshown; git add unshown; git commit -qm Unshown; unshown=$(git rev-parse HEAD)
        git reset -q --hard $shown; ref=$(git symbolic-ref HEAD); cd {GIT_DIRECTORY}; rm $ref
        printf '%s %s\\n' $FIRST $ref $SECOND $ref > packed-refs"""
    for first, second in (("$shown", "$unshown"), ("$unshown", "$shown")):
        task = project.start_task(["sh", script.replace("$FIRST", first).replace("$SECOND", second)])
        project.wait_until_idle(task)
        diff = project.server.call_api("GET", f"/tasks/{task}/diff")
        if project.request_action(task, "merge", expected_revision=diff["revision"])[0] < 300:
            project.wait_until_idle(task)
        assert set(project.list_files()) <= {"README", ".gitignore", *(file["path"] for file in diff["files"])}
        project.git("reset", "-q", "--hard", project.git("rev-list", "--max-parents=0", "main"))


def test_check_cannot_delete_the_hook_of_its_landing(project):
    project.install_hook("test ! -e forbidden")
    project.update_repository(checks={"tests": f"case $PWD in *.landing*) rm {GIT_DIRECTORY}/hooks/pre-commit; esac"})
    task = project.run_task(["sh", "touch forbidden; git add forbidden; git commit -q --no-verify -m Work"])
    project.run_action(task, "merge")
    assert "forbidden" not in project.list_files()


def test_task_that_becomes_sandboxed_loses_the_credentials_in_its_git_config(sandbox_server, project):
    project.git("config", "remote.upstream.url", "https://me:git-token@example.invalid/x")
    profile, op = sandbox_server.create_profile(sandbox={"enabled": False}), ["sh", "git config remote.upstream.url"]
    project.wait_until_idle(task := project.start_task(op, agent_profile_id=profile))
    sandbox_server.call_api("PATCH", f"/agent-profiles/{profile}", {"sandbox": {"enabled": True}})
    project.send_message(task, op)
    assert ["git-token" in output for output in sandbox_server.list_tool_outputs(task)] == [True, False]
