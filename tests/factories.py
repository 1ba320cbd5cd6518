import os
import subprocess
import sys
from pathlib import Path

import factory
from django.contrib.auth.models import User
from factory.django import DjangoModelFactory

from kandev.demo import scripted_agent
from tasks import lifecycle
from tasks.actor import Actor
from tasks.authentication import build_user_principal
from tasks.models import Task
from tasks.schemas.requests import NewTask
from workflows.models import AgentProfile, Repository, Workflow, WorkflowStep, Workspace
from workflows.sandbox_settings import get_default_sandbox
from workflows.schemas.requests import NewInvitation
from workflows.services import invitations

AUTO_START = {"on_enter": [{"type": "auto_start_agent"}]}
NEXT = [{"type": "move_to_next"}]
QUEUE_RUN = [{"type": "queue_run", "config": {"target": "primary", "task_id": "this", "reason": "children_completed"}}]
WORK = {"auto_advance_requires_signal": True, "events": {**AUTO_START, "on_turn_complete": NEXT}}
WAIT = {"events": {"on_children_completed": NEXT}}
DONE = {"complete_task_on_enter": True}
AGENT_COMMAND = [sys.executable, "-I", "-S", scripted_agent.__file__]
USES_SANDBOX = os.environ.get("TEST_SANDBOX") != "0"  # `make test` sets it, so that it needs no bubblewrap.


class UserFactory(DjangoModelFactory):
    class Meta:
        model = User

    username = factory.Sequence("user{}".format)


class ProfileFactory(DjangoModelFactory):
    class Meta:
        model = AgentProfile

    name = factory.Sequence("Agent {}".format)
    command = AGENT_COMMAND
    sandbox = get_default_sandbox() | {"enabled": USES_SANDBOX}


class WorkspaceFactory(DjangoModelFactory):
    class Meta:
        model = Workspace

    name = factory.Sequence("Workspace {}".format)
    default_agent_profile = factory.SubFactory(ProfileFactory)


class RepositoryFactory(DjangoModelFactory):
    class Meta:
        model = Repository

    workspace = factory.SubFactory(WorkspaceFactory)
    name = factory.Sequence("repository{}".format)
    local_path = "/nonexistent"


class WorkflowFactory(DjangoModelFactory):
    class Meta:
        model = Workflow

    workspace = factory.SubFactory(WorkspaceFactory)
    name = factory.Sequence("Workflow {}".format)


class StepFactory(DjangoModelFactory):
    class Meta:
        model = WorkflowStep

    workflow = factory.SubFactory(WorkflowFactory)
    name = factory.Sequence("Step {}".format)
    position = factory.LazyAttribute(lambda step: step.workflow.steps.count())


class TaskFactory(DjangoModelFactory):
    """Creates a task through the lifecycle, as a user unless `actor` is given. It takes the fields of `NewTask`."""

    class Meta:
        model = Task

    title = factory.Sequence("Task {}".format)

    @classmethod
    def _create(cls, model_class, workflow=None, parent=None, actor=None, **fields):
        if not workflow and not parent:
            workflow = create_workflow({})
        request = NewTask(
            workspace_id=(workflow or parent).workspace_id,
            workflow_id=workflow and workflow.id,
            parent_id=parent and parent.id,
            **fields,
        )
        return lifecycle.create_task(actor or build_user_actor(), request).task


def build_user_actor():
    return Actor.for_user(User.objects.get_or_create(username="someone")[0])


def create_member(workspace, role="member", **user_fields):
    return workspace.memberships.create(user=UserFactory(**user_fields), role=role).user


def create_invitation(inviter, workspace, **fields):
    """Return the invitation and its secret."""
    return invitations.create_invitation(build_user_principal(inviter), workspace.id, NewInvitation(**fields))


def create_workflow(*steps, **fields):
    """Create a workflow with one step per dict of step fields. Step names default to s0, s1 and so on."""
    workflow = WorkflowFactory(**fields)
    for position, step in enumerate(steps):
        StepFactory(**{"workflow": workflow, "name": f"s{position}", "position": position, **step})
    return workflow


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=directory, text=True).strip()


def create_checkout(directory, files=None):
    """Create a git repository with one commit on main."""
    directory = Path(directory)
    directory.mkdir(parents=True)
    for name, content in (files or {"README": "hello\n"}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    run_git(directory, "init", "-qb", "main")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-qm", "Begin")
    return directory
