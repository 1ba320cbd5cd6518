"""The tools that list repositories and choose those of a task."""

import uuid

import pytest

from kandev.core.errors import ApplicationError
from tasks.git import bases, working_tree
from tasks.models import Task, Worktree
from tasks.queries.worktrees import get_worktree_spec
from tests.factories import (
    DONE,
    WORK,
    RepositoryFactory,
    TaskFactory,
    WorkspaceFactory,
    create_checkout,
    create_workflow,
    run_git,
)
from tests.mcp_gateway.clients import start_turn
from tests.runner.helpers import send_message
from tests.support.fake_runner import reload_task
from tests.support.server import SIGNAL, wait_until


@pytest.fixture
def repositories(workspace):
    return [RepositoryFactory(workspace=workspace, name=name, local_path=f"/{name}") for name in ("api", "web")]


def start_agent(workspace, *repositories):
    choices = [{"repository_id": repository.id} for repository in repositories]
    task = TaskFactory(workflow=create_workflow(WORK, DONE, workspace=workspace), repositories=choices)
    return reload_task(task), start_turn(task)[1]


def list_bases(task_id):
    return list(Task.objects.get(id=task_id).repository_links.values_list("repository__name", "base_branch"))


def test_an_agent_lists_the_repositories_of_its_workspace_without_their_paths(workspace, repositories):
    RepositoryFactory()
    _, agent = start_agent(workspace)
    expected = [{"id": str(row.id), "name": row.name, "merge_strategy": "merge"} for row in repositories]
    assert agent.call_tool("list_repositories") == {"repositories": expected, "total": 2}


def test_a_user_with_several_workspaces_must_name_one_to_list_repositories(member, external):
    member.workspaces.add(WorkspaceFactory())
    with pytest.raises(ApplicationError, match="workspace_id: required"):
        external.call_tool("list_repositories")


def test_add_branch_adds_a_repository_and_tells_the_agent_to_end_its_turn(workspace, repositories):
    task, agent = start_agent(workspace, repositories[0])
    result = agent.call_tool("add_branch_to_task", repository_id=repositories[1].id, base_branch="release")
    assert list_bases(task.id) == [("api", ""), ("web", "release")]
    assert "End your turn" in result["note"] and "worktree_path" not in str(result)
    assert result["repositories"][1]["base_branch"] == "release"


def test_add_branch_for_a_subtask_has_no_note(workspace, repositories):
    task, agent = start_agent(workspace, repositories[0])
    child = TaskFactory(parent=task, start_agent=False)
    assert "note" not in agent.call_tool("add_branch_to_task", task_id=child.id, repository_id=repositories[1].id)
    assert (len(list_bases(task.id)), len(list_bases(child.id))) == (1, 2)


def test_add_branch_rejects_a_duplicate_a_foreign_and_an_unknown_repository(workspace, repositories):
    _, agent = start_agent(workspace, repositories[0])
    with pytest.raises(ApplicationError, match="has that repository already"):
        agent.call_tool("add_branch_to_task", repository_id=repositories[0].id)
    for repository_id in (RepositoryFactory().id, uuid.uuid4()):
        with pytest.raises(ApplicationError, match=f"no repository {repository_id} in this workspace"):
            agent.call_tool("add_branch_to_task", repository_id=repository_id)


def test_the_base_branch_of_a_sole_repository_is_changed_without_its_id(workspace, repositories):
    task, agent = start_agent(workspace, repositories[0])
    agent.call_tool("update_repository_base_branch", base_branch="release")
    assert list_bases(task.id) == [("api", "release")]
    for base_branch in ("", "--force"):
        with pytest.raises(ApplicationError, match=r"^base_branch: "):
            agent.call_tool("update_repository_base_branch", base_branch=base_branch)
    with pytest.raises(ApplicationError, match="the task has no repository"):
        agent.call_tool("update_repository_base_branch", repository_id=repositories[1].id, base_branch="main")


def test_changing_a_base_branch_needs_the_id_if_the_task_has_several_repositories(workspace, repositories):
    task, agent = start_agent(workspace, *repositories)
    with pytest.raises(ApplicationError, match=f"repository_id: required.*{repositories[1].id}"):
        agent.call_tool("update_repository_base_branch", base_branch="release")
    agent.call_tool("update_repository_base_branch", repository_id=repositories[1].id, base_branch="release")
    assert list_bases(task.id) == [("api", ""), ("web", "release")]


def test_a_task_without_a_repository_has_no_base_branch_to_change(workspace):
    with pytest.raises(ApplicationError, match="add_branch_to_task_kandev adds one"):
        start_agent(workspace)[1].call_tool("update_repository_base_branch", base_branch="main")


def test_create_task_takes_several_repositories(repositories, workspace, external):
    create_workflow({}, workspace=workspace)
    first, second = ({"repository_id": repository.id} for repository in repositories)
    choices = [{**first, "base_branch": None}, {**second, "base_branch": "release"}]
    task = external.call_tool("create_task", title="Both", repositories=choices)
    assert list_bases(task["id"]) == [("api", ""), ("web", "release")]
    with pytest.raises(ApplicationError, match="pass either this, or repository_id"):
        external.call_tool("create_task", title="Both", repositories=[first], **second)


def test_a_subtask_inherits_several_repositories_so_its_base_branch_needs_an_id(workspace, repositories):
    _, agent = start_agent(workspace, *repositories)
    child = agent.call_tool("create_task", title="Child", parent_id="self", repositories=None)
    assert list_bases(child["id"]) == [("api", ""), ("web", "")]
    with pytest.raises(ApplicationError, match="pass the repository_id"):
        agent.call_tool("create_task", title="Child", parent_id="self", base_branch="release")


def create_files(task):
    """Create the task's files as the runner does, and return their directory."""
    worktree = get_worktree_spec(reload_task(task).worktree_id)
    working_tree.create_directory(worktree)
    for checkout in worktree.checkouts:
        working_tree.create_files(bases.resolve_base(checkout))
    return worktree.path


def test_a_parent_is_warned_of_uncommitted_files_only_if_a_starting_child_would_miss_them(workspace, tmp_path):
    api, web, unrelated = (
        RepositoryFactory(workspace=workspace, name=name, local_path=create_checkout(tmp_path / name))
        for name in ("api", "web", "unrelated")
    )
    task, agent = start_agent(workspace, api, web)
    directory = create_files(task)

    def create_child(**arguments):
        return agent.call_tool("create_task", title="Child", parent_id="self", **arguments)

    assert "warning" not in create_child()
    (directory / "web/draft.py").write_text("")
    for result in (create_child(), create_child(repository_id=web.id)):
        assert result["uncommitted_files"] == ["web/draft.py"] and "1 uncommitted" in result["warning"]
    for arguments in ({"start_agent": False}, {"workspace_mode": "inherit_parent"}, {"repository_id": unrelated.id}):
        assert "warning" not in create_child(**arguments)


def test_lists_show_the_merge_status_of_a_task_that_has_work(workspace, repositories):
    task, agent = start_agent(workspace, repositories[0])
    assert "merge_status" not in agent.call_tool("list_related_tasks")["task"]
    Worktree.objects.update(revision="abc", merge_status="conflict")
    assert agent.call_tool("list_tasks", workflow_id=task.workflow_id)["tasks"][0]["merge_status"] == "conflict"
    brief, verbose = (agent.call_tool("list_related_tasks", verbose=verbose)["task"] for verbose in (False, True))
    assert (brief["merge_status"], brief.get("revision"), verbose["revision"]) == ("conflict", None, "abc")


@pytest.mark.slow
def test_an_agent_adds_a_repository_works_in_both_and_lands_on_a_new_base(shared_server):
    server = shared_server
    first, second = (server.create_repository(name=name) for name in ("first", "second"))
    run_git(first["local_path"], "branch", "release")
    task = server.create_task(
        server.create_workflow(WORK, DONE),
        ["sh", "echo one > one.txt"],
        ["call", "update_repository_base_branch_kandev", {"base_branch": "release"}],
        ["call", "add_branch_to_task_kandev", {"repository_id": second["id"]}],
        repository=first,
    )
    server.wait_for_reason(task, "signal")
    assert '`second/` is the repository "second"' in server.list_messages(task, "prompt")[-1]
    send_message(server, task, ["sh", "test -f first/one.txt && echo two > second/two.txt"], SIGNAL)
    server.wait_for_reason(task, "ready_to_merge")
    server.call_api("POST", f"/tasks/{task}/merge")
    wait_until(
        lambda: server.get_task(task)["merge_status"] == "merged", explain=lambda: server.format_task_history(task)
    )
    assert run_git(first["local_path"], "diff", "--name-only", "main", "release") == "one.txt"
    assert run_git(second["local_path"], "show", "main:two.txt") == "two"
