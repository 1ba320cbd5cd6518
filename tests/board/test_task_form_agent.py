"""The task form asks for an agent if the task would otherwise have none."""

import pytest
from django.urls import reverse

from tasks.models import Task
from tasks.queries.default_agent import has_default_agent
from tests.factories import AUTO_START, ProfileFactory, TaskFactory, create_workflow
from tests.support.fake_runner import claim_next_turn
from workflows.models import AgentProfile, Workspace


def test_form_requires_an_agent_only_while_the_workspace_has_no_default(client, workflow):
    url = reverse("board:create_task", args=[workflow.id])
    assert "Choose an agent" not in client.get(url).text
    Workspace.objects.update(default_agent_profile=None)
    assert '<select name="agent_profile_id" required>' in client.get(url).text
    form = {"title": "Begin", "start": "on", "agent_profile_id": ""}
    assert "Choose an agent" in client.post(url, form).text and not Task.objects.exists()
    client.post(url, {**form, "agent_profile_id": AgentProfile.objects.get().id})
    assert "Begin" in claim_next_turn(Task.objects.get()).prompt


def test_form_without_any_profile_links_to_the_setup_and_creates_unstarted_tasks(client, workflow):
    AgentProfile.objects.all().delete()
    url = reverse("board:create_task", args=[workflow.id])
    assert "set up an agent" in client.get(url).text
    client.post(url, {"title": "Later", "agent_profile_id": ""})
    assert Task.objects.get().title == "Later"


@pytest.mark.usefixtures("run_commit_hooks")
def test_workflow_step_or_parent_can_supply_the_agent():
    profile, no_default = ProfileFactory(), {"workspace__default_agent_profile": None}
    bare_workflow = create_workflow({}, **no_default)
    assert has_default_agent(create_workflow({}, agent_profile=profile, **no_default))
    assert has_default_agent(create_workflow({}, {"events": AUTO_START, "agent_profile": profile}, **no_default))
    assert has_default_agent(TaskFactory(workflow=bare_workflow, agent_profile_id=profile.id))
    assert not has_default_agent(TaskFactory(workflow=bare_workflow))
