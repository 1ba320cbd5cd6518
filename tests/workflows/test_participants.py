"""Participants and review actions: validation, references, history and files."""

import json
import uuid

import pytest
from jsonschema import validate

from kandev.core.errors import Conflict, ValidationFailed
from tasks.models import PullRequest
from tests.api.client import Api
from tests.board.html_page import HtmlPage
from tests.factories import DONE, ProfileFactory, TaskFactory, UserFactory, WorkspaceFactory, create_workflow
from tests.lifecycle.helpers import build_action
from tests.workflows.document_builders import build_step, build_workflow_file
from workflows.lint import lint_workflow
from workflows.models import AgentProfile, CodeHost, HistoryEntry
from workflows.serialization import duplicate_workflow, export_document, import_document
from workflows.serialization.json_schema import build_json_schema
from workflows.services import records

CODEX = {"agent_name": "Codex", "model": "5.1"}
QUORUM_MOVE = build_action("move_to_next", wait_for_quorum={"role": "reviewer", "threshold": "n_approve:1"})


@pytest.fixture
def api(workspace):
    return Api.for_member(workspace, role="admin", is_staff=True, username="ann")


def build_seat(role="reviewer", **identity):
    return {"role": role, **identity, "decision_required": True}


def list_profile_fields(profile_id):
    """Each way in which a step names a reviewer's profile."""
    return [
        {"participants": [build_seat(agent_profile_id=str(profile_id))]},
        {"events": {"on_enter": [build_action("run_code_review", agent_profile_id=str(profile_id))]}},
        {"events": {"on_comment": [build_action("queue_run", target=f"agent_profile_id:{profile_id}")]}},
    ]


def import_step(workspace, *, may_create_profiles=False, **fields):
    content = build_workflow_file(build_step("Review", **fields), build_step("Done"))
    return import_document(workspace, content, may_create_profiles=may_create_profiles)


def test_a_step_names_only_existing_profiles_and_members_and_each_once(api, workspace):
    path = f"/workflow/steps/{create_workflow({}, workspace=workspace).steps.get().id}"
    for fields in list_profile_fields(uuid.uuid4()):
        assert "no agent profile" in api.assert_error(400, "PATCH", path, fields)["error"]
    for user_id in (UserFactory().id, 999_999):  # The error does not tell whether the user exists.
        error = api.assert_error(400, "PATCH", path, {"participants": [build_seat(user_id=user_id)]})["error"]
        assert error == f"participants: no member of this workspace has the user_id {user_id}. Choose a member."
    [member] = api("GET", f"/workspaces/{workspace.id}/members")["members"]
    seat = build_seat(user_id=member["user_id"])
    assert "Participant 2 repeats" in api.assert_error(400, "PATCH", path, {"participants": [seat, seat]})["error"]
    participants = [seat, {**seat, "role": "approver"}]
    assert api("PATCH", path, {"participants": participants})["participants"] == participants


def test_history_names_the_profiles_and_the_members(api, workspace):
    workflow, profile = create_workflow({}, workspace=workspace), ProfileFactory(name="Codex")
    fields, action_fields, _ = list_profile_fields(profile.id)
    fields["participants"].append({"role": "watcher", "user_id": api.user.id, "decision_required": False})
    api("PATCH", f"/workflow/steps/{workflow.steps.get().id}", fields | action_fields)
    assert HistoryEntry.objects.get(row_id=workflow.id).changes == [
        'Step "s0": participants: none → "Codex" (reviewer), "ann" (watcher, no decision required).',
        'Step "s0": events.on_enter: none → [{"run_code_review": {"agent_profile_id": "Codex"}}].',
    ]


def test_a_profile_that_reviews_cannot_be_deleted(api, workspace):
    profile = ProfileFactory()
    create_workflow(*list_profile_fields(profile.id), workspace=workspace)
    error = api.assert_error(409, "DELETE", f"/agent-profiles/{profile.id}")["error"]
    assert all(text in error for text in ('participant of the step "s0"', 'action of the step "s1"', '"s2"'))


def test_a_participant_is_neither_removed_nor_deleted_and_is_linted_if_deactivated(api, workspace, admin_client):
    user = Api.for_member(workspace, other_workspace := WorkspaceFactory()).user
    events = {"on_turn_complete": [QUORUM_MOVE, build_action("move_to_next")]}
    workflow = create_workflow({"participants": [build_seat(user_id=user.id)], "events": events}, workspace=workspace)
    membership = workspace.memberships.get(user=user)
    assert "as a participant" in api.assert_error(409, "DELETE", f"/members/{membership.id}")["error"]
    for path in (f"workflows/membership/{membership.id}", f"auth/user/{user.id}"):
        response = admin_client.post(f"/admin/{path}/delete/", {"post": "yes"}, follow=True)
        assert "as a participant" in HtmlPage(response).text
    admin_client.post(f"/admin/workflows/membership/{other_workspace.memberships.get().id}/delete/", {"post": "yes"})
    assert list(user.memberships.all()) == [membership]
    records.save_record(user, {"is_active": False, "password": "!"})
    assert "inactive-participant" in [finding.code for finding in lint_workflow(workflow)]


def test_a_code_host_with_an_open_pull_request_cannot_be_deleted(workspace):
    code_host = CodeHost.objects.create(kind="github", url="https://github.example")
    task = TaskFactory(workflow=create_workflow({}, DONE, workspace=workspace))
    values = {"repository_id": uuid.uuid4(), "step_id": task.workflow_step_id, "number": 1}
    PullRequest.objects.create(task=task, code_host=code_host, **values)
    with pytest.raises(Conflict, match="1 open pull request"):
        records.delete_records([code_host])
    PullRequest.objects.update(state=PullRequest.State.MERGED)
    records.delete_records([code_host])
    assert not CodeHost.objects.exists()


def test_a_file_with_reviewers_is_exported_as_it_was_imported(api, workspace):
    gemini = {"agent_name": "Gemini", "config_options": {"effort": "high"}}
    codex = {**CODEX, "config_options": {}}
    participants = [build_seat(agent_profile=codex), {**build_seat(username="ann"), "decision_required": False}]
    actions = [build_action("run_code_review", agent_profile=gemini), build_action("queue_run", agent_profile=codex)]
    events = {"on_enter": actions, "on_turn_complete": [QUORUM_MOVE]}
    import_step(workspace, may_create_profiles=True, participants=participants, events=events)
    step = workspace.workflows.get().steps.first().build_definition()
    assert [seat.user_id for seat in step.seats] == [None, api.user.id]
    assert step.get_asked_seats(step.review_requests[1]) == [step.seats[0]]
    assert AgentProfile.objects.exclude(agent_id="").count() == 2
    document = json.loads(export_document(workspace.workflows.all(), "json"))
    exported_step = document["workflows"][0]["steps"][0]
    assert (document["version"], exported_step["participants"], exported_step["events"]) == (3, participants, events)
    validate(document, build_json_schema())


def test_profiles_with_equal_specs_are_kept_by_an_update_and_a_duplicate(workspace):
    profiles = ProfileFactory.create_batch(3, agent_id="codex")
    participants = [build_seat(agent_profile_id=str(profile.id)) for profile in profiles[:0:-1]]
    fields = {**list_profile_fields(profiles[1].id)[1], "participants": participants}
    workflow = create_workflow(fields, DONE, workspace=workspace)
    content = export_document([workflow])
    import_document(workspace, content, update=True)
    for row in (workflow, duplicate_workflow(workflow)):
        assert row.steps.values("participants", "events").first() == fields
    import_document(other_workspace := WorkspaceFactory(), content)
    assert export_document(other_workspace.workflows.all()) == content


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"participants": [build_seat(username="bob")]}, 'no member of this workspace is named "bob"'),
        ({"participants": [build_seat(username="ann")] * 2}, "Participant 2 repeats"),
        ({"participants": [build_seat(agent_profile=CODEX)] * 2}, 'matches the reviewer "Codex'),
        ({"participants": [build_seat(agent_profile={"agent_name": "Other"})]}, 'matches the reviewer "Other"'),
        ({"participants": [build_seat()]}, "either agent_profile or username"),
        ({"participants": [build_seat(user_id=1)]}, "user_id"),
        ({"events": {"on_enter": [build_action("queue_run", agent_profile={"agent_name": "Other"})]}}, "no profile"),
        ({"events": {"on_enter": [build_action("queue_run", agent_profile=CODEX, target="primary")]}}, "Keep one"),
        ({"events": {"on_enter": [build_action("run_code_review", agent_profile="Codex")]}}, "Must be a map"),
        (list_profile_fields(uuid.UUID(int=1))[2], "there is no agent profile"),
    ],
)
def test_a_file_with_an_unusable_reviewer_stores_nothing(api, workspace, fields, expected_message):
    UserFactory(username="bob")
    with pytest.raises(ValidationFailed, match=expected_message):
        import_step(workspace, may_create_profiles=True, **fields)
    assert (workspace.workflows.count(), AgentProfile.objects.count()) == (0, 1)


def test_an_advisory_review_without_a_matching_profile_uses_the_default_agent(workspace):
    profile = {"agent_name": "Codex", "model": "", "mode": "", "command": "run"}
    report = import_step(workspace, events={"on_enter": [build_action("run_code_review", agent_profile=profile)]})
    assert "dropped: command" in report.warnings[0] and "the default agent reviews" in report.warnings[1]
    assert workspace.workflows.get().steps.first().build_definition().review_requests[0].agent_profile_id is None
