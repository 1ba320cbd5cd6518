"""The admin, through HTTP requests. tests/browser tests the editor's JavaScript."""

import html
import json
import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from kandev.core.tokens import hash_text
from tests.factories import (
    ProfileFactory,
    RepositoryFactory,
    TaskFactory,
    UserFactory,
    create_checkout,
    create_workflow,
)
from tests.workflows.document_builders import (
    build_merge_fields,
    build_move,
    build_step,
    build_workflow_file,
    parse_definition,
)
from workflows.admin import labels
from workflows.admin.diagram import build_diagram
from workflows.engine.actions import ACTION_CLASSES, Trigger
from workflows.engine.triggers import TRIGGER_SPECS
from workflows.models import AgentProfile, ApiToken, Repository, SavedPrompt, Workflow, Workspace
from workflows.serialization import export_document, import_document
from workflows.services import records

ADMIN_URL = "/admin/workflows"


def log_in_staff_user(client, *permissions):
    """Log in a new staff user who has `permissions` and is a member of every existing workspace."""
    user = UserFactory(is_staff=True)
    user.workspaces.set(Workspace.objects.all())
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client.force_login(user)
    return user


class EditorClient:
    """The form data that the editor would submit for the workflow's current state."""

    def __init__(self, client, workflow):
        self.client, self.url = client, f"{ADMIN_URL}/workflow/{workflow.id}/change/"
        response = client.get(self.url)
        form = response.context["adminform"].form
        self.ids = [step_form.prefix for step_form in form.steps.forms]
        fields = [field for subform in (form, *form.steps.forms) for field in subform]
        self.data = {field.html_name: field.value() for field in fields if field.value() is not None}
        self.data["_version"] = html.unescape(re.search(r'name="_version" value="(.*?)"', response.text)[1])

    def set_step_fields(self, index, **values):
        self.data |= {f"{self.ids[index]}-{name}": value for name, value in values.items()}

    def save(self):
        """Submit the form, and return its non-field errors, or "" on success."""
        response = self.client.post(self.url, {**self.data, "step": self.ids})
        return "" if response.status_code == 302 else " ".join(response.context["adminform"].form.non_field_errors())


@pytest.mark.parametrize("page", ["workflow", "workspace", "repository", "agentprofile", "savedprompt", "apitoken"])
def test_search_and_add_pages_render(admin_client, page):
    assert admin_client.get(f"{ADMIN_URL}/{page}/?q=x").status_code == 200
    assert admin_client.get(f"{ADMIN_URL}/{page}/add/").status_code == 200


def test_new_workspace_has_the_builtin_workflows(admin_client):
    admin_client.post(f"{ADMIN_URL}/workspace/add/", {"name": "Second"})
    assert Workflow.objects.filter(workspace__name="Second").first().name == "Kanban"


def test_index_links_to_the_board_and_hides_the_job_queue(admin_client):
    page = admin_client.get("/admin/").text
    assert "Board" in page
    assert "django_q" not in page


def test_deleting_a_step_with_tasks_rolls_back_the_whole_form(admin_client):
    workflow = create_workflow({}, {})
    TaskFactory(workflow=workflow)
    editor = EditorClient(admin_client, workflow)
    editor.set_step_fields(0, delete="on")
    editor.set_step_fields(1, name="Renamed")
    assert '"s0" is used by 1 task' in editor.save()
    assert [step.name for step in workflow.steps.all()] == ["s0", "s1"]


def test_steps_that_reference_only_each_other_are_deleted_together(admin_client):
    workflow = create_workflow({}, {}, {})
    first, second, _ = workflow.steps.all()
    records.save_record(first, {"pull_from_step_id": second.id})
    records.save_record(second, {"session_target": {"kind": "step", "step_id": str(first.id)}})
    editor = EditorClient(admin_client, workflow)
    editor.set_step_fields(0, delete="on", name="")
    editor.set_step_fields(1, delete="on")
    assert editor.save() == ""
    assert workflow.steps.get().name == "s2"


def test_pull_can_be_reversed_but_cannot_form_a_cycle(admin_client):
    workflow = create_workflow({}, {})
    records.save_record(workflow.steps.last(), {"pull_from_step_id": workflow.steps.first().id})
    editor = EditorClient(admin_client, workflow)
    editor.set_step_fields(0, pull_from=editor.ids[1])
    assert "pull from each other" in editor.save()
    editor.set_step_fields(1, pull_from="")
    assert editor.save() == ""
    assert [step.pull_from_step for step in workflow.steps.all()] == [workflow.steps.last(), None]


def test_stale_form_does_not_overwrite_a_concurrent_edit(admin_client):
    workflow = create_workflow({})
    editor = EditorClient(admin_client, workflow)
    records.save_record(workflow.steps.get(), {"prompt": "Theirs"})
    assert 'changed after you opened it: the step "s0" has changed' in editor.save()
    assert workflow.steps.get().prompt == "Theirs"


def test_editor_rejects_the_id_of_another_workflows_step(admin_client):
    editor, other_step = EditorClient(admin_client, create_workflow({})), create_workflow({}).steps.get()
    editor.data |= {name.replace(editor.ids[0], str(other_step.id)): value for name, value in editor.data.items()}
    editor.ids.append(str(other_step.id))
    assert "saved already" in editor.save()


@pytest.mark.parametrize(
    ("action", "expected_error"),
    [
        ({"type": "move_to_step"}, "When the Agent Fails, action 2: Choose the step to move to."),
        ({"type": "set_workflow_data"}, "When the Agent Fails, action 2: Enter a key of 1 to 200 characters."),
        ({"type": "move_to_next", "config": {"if": {"mode": 1}}}, "events.on_agent_error[1].config.if.mode: unknown"),
    ],
)
def test_events_error_uses_editor_labels_only_for_an_editor_input(admin_client, action, expected_error):
    editor = EditorClient(admin_client, create_workflow({}))
    editor.set_step_fields(0, events=json.dumps({"on_agent_error": [{"type": "queue_run"}, action]}))
    assert expected_error in admin_client.post(editor.url, {**editor.data, "step": editor.ids}).text


def test_edit_preserves_imported_keys_and_unmatched_profile(admin_client, workspace):
    content = build_workflow_file(
        build_step("Done", agent_profile={"agent_name": "Planner"}, icon="star", prompt="a\r\nb")
    )
    import_document(workspace, content)
    editor = EditorClient(admin_client, Workflow.objects.get())
    editor.set_step_fields(0, wip_limit=2, required_checks="tests\r\n lint\r\n")
    assert editor.save() == ""
    [saved] = json.loads(export_document(Workflow.objects.all(), "json"))["workflows"][0]["steps"]
    assert saved | json.loads(content)["workflows"][0]["steps"][0] == saved
    assert (saved["wip_limit"], saved["required_checks"]) == (2, ["tests", "lint"])


def test_names_are_escaped_in_the_form_and_the_diagram(admin_client):
    workflow = create_workflow({"name": "<img src=x>", "prompt": "</textarea><img src=x>"}, name="<img src=x>")
    page = admin_client.get(f"{ADMIN_URL}/workflow/{workflow.id}/change/").text
    assert "<img src=x>" not in page
    assert "<title>&lt;img src=x&gt;</title>" in page


def test_view_permission_allows_export_but_no_write(client, db):
    url = f"{ADMIN_URL}/workflow/{create_workflow({}).id}"
    log_in_staff_user(client)
    assert client.get(f"{url}/export/").status_code == 403
    log_in_staff_user(client, "view_workflow")
    assert "data-read-only" in client.get(f"{url}/change/").text
    assert client.get(f"{url}/export/?json").json()["version"] == 2
    assert {
        client.post(path).status_code
        for path in (f"{url}/change/", f"{url}/duplicate/", f"{ADMIN_URL}/workflow/import/")
    } == {403}


def test_staff_user_cannot_access_a_workspace_without_membership(client, workspace):
    create_workflow({}, workspace=workspace)
    log_in_staff_user(client, *Permission.objects.values_list("codename", flat=True))
    other_workflow = create_workflow({}, name="Secret", workspace__name="Secret")
    repository = RepositoryFactory(workspace=other_workflow.workspace, name="Secret")
    prompt = SavedPrompt.objects.create(workspace=other_workflow.workspace, name="Secret", content="x")
    for row in (other_workflow.workspace, other_workflow, repository, prompt):
        url = f"{ADMIN_URL}/{row._meta.model_name}/"
        assert client.get(f"{url}{row.id}/change/").status_code == 302
        assert "Secret" not in client.get(url).text + client.get(f"{url}add/").text
    assert client.get(f"{ADMIN_URL}/workflow/{other_workflow.id}/export/").status_code == 404
    assert client.post(f"{ADMIN_URL}/workflow/{other_workflow.id}/duplicate/").status_code == 404
    form = {"workspace": other_workflow.workspace_id, "text": build_workflow_file()}
    assert "valid choice" in client.post(f"{ADMIN_URL}/workflow/import/", form).text
    client.post(f"{ADMIN_URL}/workspace/add/", {"name": "My own"})
    assert "My own" in client.get(f"{ADMIN_URL}/workflow/").text


def test_deleting_a_workflow_with_tasks_shows_only_the_task_count(admin_client):
    task = TaskFactory(title="A title")
    page = admin_client.post(f"{ADMIN_URL}/workflow/{task.workflow_id}/delete/", {"post": "yes"}).text
    assert "1 task, archived ones included" in page and "A title" not in page


def test_editor_rejects_an_integer_above_the_file_limit(admin_client):
    editor = EditorClient(admin_client, create_workflow({}))
    editor.set_step_fields(0, wip_limit=2**31)
    assert "invalid fields" in editor.save()


def test_command_field_preserves_line_breaks_in_arguments(admin_client):
    profile = ProfileFactory(command=["sh", "-c", "cd /\nagent"])
    url = f"{ADMIN_URL}/agentprofile/{profile.id}/change/"
    field = admin_client.get(url).context["adminform"].form["command"]
    assert "<textarea" in str(field)
    admin_client.post(url, {"name": "Renamed", "command": field.value().replace("\n", "\r\n")})
    assert AgentProfile.objects.get(name="Renamed").command == profile.command


def test_import_needs_permissions_to_create_profiles_and_to_update(client, workspace):
    log_in_staff_user(client, "add_workflow")
    form = {"workspace": workspace.id, "text": build_workflow_file(agent_profile={"agent_name": "Claude"})}
    assert "Would create" in client.post(f"{ADMIN_URL}/workflow/import/", form).text
    assert "No profile matches" in client.post(f"{ADMIN_URL}/workflow/import/", form).text
    assert "not change them" in client.post(f"{ADMIN_URL}/workflow/import/", {**form, "update": "on"}).text


def test_import_page_lists_each_document_error_separately(admin_client, workspace):
    content = build_workflow_file(build_step("A", wip_limit=-1), build_step("B", max_visits=0))
    response = admin_client.post(f"{ADMIN_URL}/workflow/import/", {"workspace": workspace.id, "text": content})
    first_error, second_error = response.context["form"].non_field_errors()
    assert 'step "A": wip_limit' in first_error and 'step "B": max_visits' in second_error


def test_upload_with_a_syntax_error_reports_the_line_number(admin_client, workspace):
    form = {"workspace": workspace.id, "file": SimpleUploadedFile("a.yml", b"a: 1\nb: c: d")}
    assert "Line 2" in admin_client.post(f"{ADMIN_URL}/workflow/import/", form).text


def test_selected_workflows_are_exported_as_one_file(admin_client):
    workflows = [create_workflow({}), create_workflow({})]
    form = {"action": "export_selected", "_selected_action": [workflow.id for workflow in workflows]}
    assert admin_client.post(f"{ADMIN_URL}/workflow/", form).text == export_document(workflows)


def test_profile_variables_are_editable_but_never_rendered(admin_client):
    profile = ProfileFactory(env_vars={"KEPT": "secret-value-1", "OLD": "secret-value-2"})
    url = f"{ADMIN_URL}/agentprofile/{profile.id}/change/"
    form = {"name": "Own", "command": "agent 'a b'", "set_variables": "NEW=secret-value=3", "remove_variables": ["OLD"]}
    error_page = admin_client.post(url, {**form, "name": ""}).text
    assert "enter these again" in error_page
    assert admin_client.post(url, form).status_code == 302
    profile = AgentProfile.objects.get()
    assert (profile.env_vars, profile.command) == (
        {"KEPT": "secret-value-1", "NEW": "secret-value=3"},
        ["agent", "a b"],
    )
    pages = [error_page, admin_client.get(url).text, admin_client.get(url.replace("change", "history")).text]
    log_in_staff_user(admin_client, "view_agentprofile")
    assert not any("secret-value" in page for page in [*pages, admin_client.get(url).text])


@pytest.mark.parametrize(
    ("field", "text", "error"),
    [
        ("command", "x" * 200_001, "200,000 characters at most"),
        ("config_options", "a=b" + "\n  c" * 50_000, "200,000 characters at most"),
        ("set_variables", "\n".join(f"A{number}=b" for number in range(201)), "200 names at most"),
    ],
    ids=["command", "one long value", "many names"],
)
def test_parsed_field_rejects_input_above_its_limit(admin_client, field, text, error):
    assert error in admin_client.post(f"{ADMIN_URL}/agentprofile/add/", {"name": "P", "command": "a", field: text}).text
    assert not AgentProfile.objects.exists()


@pytest.mark.slow
def test_every_change_list_limits_the_search_length(admin_client):
    for model, model_admin in admin.site._registry.items():
        if model_admin.search_fields:
            url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
            longest_response, too_long_response = (
                admin_client.get(url, {"q": "a " * word_count}) for word_count in (250, 1100)
            )
            assert longest_response.status_code == 200 and "characters at most" not in longest_response.text, url
            assert "500 characters at most" in too_long_response.text, url


@pytest.fixture
def repository_form(workspace, tmp_path):
    defaults = {"remote": "origin", "merge_strategy": "merge", "timeout_seconds": 9}
    return {"workspace": workspace.id, "name": "r", "local_path": create_checkout(tmp_path / "r"), **defaults}


def test_repository_form_stores_merge_settings_and_one_copy_files_glob_per_line(admin_client, repository_form):
    form = {**repository_form, "merge_strategy": "squash", "remote": "upstream", "copy_files": ".env\r\n\r\n a b/* "}
    admin_client.post(f"{ADMIN_URL}/repository/add/", form)
    repository = Repository.objects.get()
    assert repository.copy_files == [".env", "a b/*"]
    assert (repository.merge_strategy, repository.remote, repository.fetch_before_start) == (
        "squash",
        "upstream",
        False,
    )
    assert ".env\na b/*</textarea>" in admin_client.get(f"{ADMIN_URL}/repository/{repository.id}/change/").text


def test_repository_form_rejects_a_copy_files_glob_outside_the_checkout(admin_client, repository_form):
    response = admin_client.post(f"{ADMIN_URL}/repository/add/", {**repository_form, "copy_files": "../.env"})
    assert "must be relative to the checkout" in response.text
    assert not Repository.objects.exists()


def test_every_trigger_and_action_has_an_editor_label():
    assert (set(TRIGGER_SPECS), set(labels.ACTIONS)) == (set(Trigger), set(ACTION_CLASSES))


def test_diagram_labels_the_merge_step_and_its_moves():
    merge_step = build_step("Merge", **build_merge_fields(on_merge_failed=[build_move("previous")]))
    diagram = build_diagram(parse_definition(build_workflow_file(build_step("A"), merge_step, build_step("Done"))))
    assert diagram.boxes[1].summary == "merges"
    assert {text for arrow in diagram.arrows for *_, text in arrow.labels} == {"manual", "merged", "merge failed"}


def test_repository_checks_are_parsed_from_key_value_lines(admin_client, repository_form):
    form = repository_form
    assert "Line 1" in admin_client.post(f"{ADMIN_URL}/repository/add/", {**form, "checks": "make test"}).text
    admin_client.post(
        f"{ADMIN_URL}/repository/add/", {**form, "checks": "tests=A=1 make\r\n  test", "setup_script": "a\r\nb"}
    )
    repository = Repository.objects.get()
    assert (repository.checks, repository.setup_script) == ({"tests": "A=1 make\ntest"}, "a\nb")


def test_duplicate_saved_prompt_name_is_rejected(admin_client, workspace):
    _, second = (SavedPrompt.objects.create(workspace=workspace, name=name, content="x") for name in "ab")
    response = admin_client.post(f"{ADMIN_URL}/savedprompt/{second.id}/change/", {"name": "a", "content": "y"})
    assert "already exists" in response.text


def test_token_is_displayed_once_and_issued_only_to_the_current_user(client, admin_user):
    user = log_in_staff_user(client, "add_apitoken", "view_apitoken")
    ApiToken.issue_token(admin_user, "theirs")
    assert "valid choice" in client.post(f"{ADMIN_URL}/apitoken/add/", {"user": admin_user.id}).text
    secret = re.search(r"kdu_[\w-]+", client.post(f"{ADMIN_URL}/apitoken/add/", {"user": user.id}).text)[0]
    assert ApiToken.objects.get(hash=hash_text(secret)).user == user
    assert not re.search("kdu_|theirs", client.get(f"{ADMIN_URL}/apitoken/").text)


def test_editor_refuses_a_used_workflow_name_and_keeps_the_input(admin_client, workspace):
    create_workflow({}, workspace=workspace, name="Fix")
    editor = EditorClient(admin_client, create_workflow({}, workspace=workspace))
    response = admin_client.post(editor.url, {**editor.data, "name": "Fix", "description": "Typed text"})
    assert "already has a workflow named" in response.text and "Typed text" in response.text
