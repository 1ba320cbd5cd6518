"""The demo's repository, and the scripts that its agents follow."""

import shlex
import sys
from pathlib import Path
from typing import Any

from kandev.demo import scripted_agent
from kandev.demo.scripted_agent import build_script
from tasks import lifecycle
from tasks.actor import SYSTEM_ACTOR
from tasks.git import commands
from tasks.models import Task
from tasks.schemas.requests import NewTask, RepositoryChoice
from workflows.models import AgentProfile, Repository, WorkflowStep, Workspace
from workflows.services import records

BASE_BRANCH = "main"
TEST_COMMAND = f"{shlex.quote(sys.executable)} -B -m unittest --quiet"
# These override the user's global config, which may have no identity, or may sign commits or run hooks.
_GIT_CONFIG = {
    "user.name": "Demo",
    "user.email": "demo@localhost",
    "commit.gpgSign": "false",
    "core.hooksPath": "/dev/null",
}


def _build_write_op(name: str, text: str) -> list[Any]:
    return ["sh", f"printf '%s\\n' {shlex.quote(text)} > {name}"]


def _build_function_op(name: str, body: str) -> list[Any]:
    return _build_write_op(f"{name}.py", f"def {name}(text):\n    return {body}")


def _build_test_op(name: str, argument: str, expected: object) -> list[Any]:
    assertion = f"self.assertEqual({name}({argument!r}), {expected!r})"
    test_class = f"class Test(unittest.TestCase):\n    def test(self):\n        {assertion}"
    return _build_write_op(f"test_{name}.py", f"import unittest\nfrom {name} import {name}\n\n\n{test_class}")


def _build_commit_op(message: str) -> list[Any]:
    return ["sh", f"git add --all && git commit --message {shlex.quote(message)}"]


def _build_signal_op(summary: str) -> list[Any]:
    return ["call", "step_complete_kandev", {"summary": summary}]


def _build_subtask_op(title: str, *ops: Any) -> list[Any]:
    return [
        "call",
        "create_task_kandev",
        {"title": title, "parent_id": "self", "prompt": f"{title}.\n\n{build_script(*ops)}"},
    ]


_FIX_SLUG_OPS = [
    _build_function_op("slug", '"-".join(text.lower().split())'),
    _build_commit_op("Convert slugs to lowercase"),
    _build_signal_op("slug() now converts to lowercase, and its test passes."),
]
_DELEGATE_OPS = [
    ["say", "There are three separate functions here, so each gets a subtask."],
    _build_subtask_op(
        "Add shout()",
        _build_function_op("shout", "text.upper()"),
        _build_test_op("shout", "hi", "HI"),
        _build_commit_op("Add shout()"),
        _build_signal_op("Added shout()."),
    ),
    _build_subtask_op(
        "Add count()",
        _build_function_op("count", "len(text.split())"),
        _build_test_op("count", "a b", 2),
        _build_commit_op("Add count()"),
        _build_signal_op("Added count()."),
    ),
    _build_subtask_op(
        "Add slug()",
        _build_function_op("slug", '"-".join(text.split())'),
        _build_test_op("slug", "Hello World", "hello-world"),
        _build_commit_op("Add slug()"),
        _build_signal_op("Added slug()."),
        ["next", _FIX_SLUG_OPS],
    ),
    _build_signal_op("Split the work into three subtasks."),
]
_VERIFY_OPS = [
    ["sh", "git log --graph --format=%s"],
    ["say", "All three branches are merged into mine. The **tests** check runs on the whole."],
    _build_signal_op("All three functions are merged."),
]
_MERGE_EVENTS = {"on_enter": [{"type": "merge_to_base"}], "on_merged": [{"type": "move_to_next"}]}


def create_demo_task(repository_path: Path, *, uses_sandbox: bool) -> Task:
    """Create a git repository, a profile for the scripted agent, and a task on Delegate with an added Merge step."""
    repository_path.mkdir()
    (repository_path / "README.md").write_text("Small tools for text.\n")
    commands.run_git(repository_path, "init", "-qb", BASE_BRANCH)
    for key, value in _GIT_CONFIG.items():
        commands.run_git(repository_path, "config", key, value)
    commands.run_git(repository_path, "add", ".")
    commands.run_git(repository_path, "commit", "-qm", "Add the README")
    workspace = Workspace.objects.get()
    command = [sys.executable, "-I", "-S", scripted_agent.__file__]
    sandbox = {"enabled": uses_sandbox, "readable_paths": [sys.prefix]}  # The check runs this Python.
    profile = records.save_record(AgentProfile(), {"name": "Scripted agent", "command": command, "sandbox": sandbox})
    records.save_record(workspace, {"default_agent_profile_id": profile.id})
    fields = {
        "name": "textkit",
        "local_path": str(repository_path),
        "default_branch": BASE_BRANCH,
        "checks": {"tests": TEST_COMMAND},
    }
    repository = records.save_record(Repository(workspace=workspace), fields)
    workflow = workspace.workflows.get(name="Delegate")
    merge_step = {"name": "Merge", "position": workflow.steps.get(name="Done").position, "events": _MERGE_EVENTS}
    records.save_record(WorkflowStep(workflow=workflow), merge_step)
    script = build_script(["if", "test -f shout.py -a -f count.py -a -f slug.py", _VERIFY_OPS, _DELEGATE_OPS])
    new_task = NewTask(
        title="Build the text tools",
        description=f"Add shout(), count() and slug(), each with a test.\n\n{script}",
        workspace_id=workspace.id,
        workflow_id=workflow.id,
        repositories=[RepositoryChoice(repository_id=repository.id)],
    )
    return lifecycle.create_task(SYSTEM_ACTOR, new_task).task
