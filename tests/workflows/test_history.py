"""The preview of an import, and the History page."""

import io
import re

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from tests.api.client import Api
from tests.board.html_page import HtmlPage
from tests.factories import WorkspaceFactory, create_workflow
from tests.workflows.document_builders import build_agent_fields, build_move, build_step, build_workflow_file
from tests.workflows.test_admin import ADMIN_URL, EditorClient
from workflows import builtin
from workflows.models import HistoryEntry, Workflow
from workflows.serialization import export_document, import_document
from workflows.services import records

IMPORT_URL = f"{ADMIN_URL}/workflow/import/"


def list_history(row):
    return [(entry.author, entry.changes) for entry in HistoryEntry.objects.filter(row_id=row.id).reverse()]


def get_history_text(client, row):
    return HtmlPage(client.get(f"{ADMIN_URL}/{row._meta.model_name}/{row.id}/history/")).text


def confirm_import(client, preview):
    return client.post(IMPORT_URL, dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', preview.text)))


def test_dry_run_lists_every_change_of_an_update(workspace):
    long_prompt = "word " * 100
    old_steps = [build_step("A", prompt=f"{long_prompt}old"), build_step("B"), build_step("C"), build_step("Done")]
    import_document(workspace, build_workflow_file(*old_steps))
    content = build_workflow_file(
        build_step("C", events={"on_agent_error": [build_move(to=3)]}),
        build_step("A", prompt=f"{long_prompt}new", wip_limit=2),
        build_step("New", agent_profile={"agent_name": "Planner"}),
        build_step("Done"),
        description="Text",
    )
    path = f"/workspaces/{workspace.id}/workflows/import?update=1&dry_run=1"
    report = Api.for_member(workspace, role="admin")("POST", path, content.encode())
    assert report["workspace_name"] == workspace.name
    assert [change.removeprefix('Workflow "Mine": ') for change in report["changes"]] == [
        'description: "" → "Text".',
        'Deleted the step "B".',
        'Step "C": events.on_agent_error: none → [{"move_to_step": {"step_id": "Done"}}].',
        f'Step "A": prompt: …{"word " * 8}old" → …{"word " * 8}new".',
        'Step "A": wip_limit: 0 → 2.',
        'Added the step "New", as number 3 of 4.',
        'Step "New": agent_profile: none → none (awaiting "Planner").',
        'Reordered the steps: "C", "A", "New", "Done".',
    ]
    assert len(list_history(Workflow.objects.get())) == 1


def test_import_of_an_export_changes_nothing(workspace):
    builtin.install_builtin_workflows(workspace)
    import_document(workspace, build_workflow_file(build_step("Work", **build_agent_fields()), build_step("Done")))
    report = import_document(workspace, export_document(workspace.workflows.all()), update=True)
    assert [change.partition(": ")[2] for change in report.changes] == ["Nothing changes."] * 7


def test_import_from_a_workflows_page_updates_that_workspace_after_a_preview(admin_client, workspace):
    _, workflow = (create_workflow({}, workspace=owner, name="Mine") for owner in (workspace, WorkspaceFactory()))
    editor_page = admin_client.get(f"{ADMIN_URL}/workflow/{workflow.id}/change/").text
    assert admin_client.get(IMPORT_URL).context["form"]["workspace"].value() is None
    form = admin_client.get(re.search(rf'href="({IMPORT_URL}[^"]*)"', editor_page)[1]).context["form"]
    file = SimpleUploadedFile("a.json", build_workflow_file(description="New").encode())

    preview = admin_client.post(IMPORT_URL, {"workspace": form["workspace"].value(), "update": "on", "file": file})

    assert f"what would change in “{workflow.workspace}”" in preview.text
    assert 'description: "" → "New"' in HtmlPage(preview).text
    assert not Workflow.objects.filter(description="New").exists()
    assert "Updated “Mine”" in confirm_import(admin_client, preview).text
    assert Workflow.objects.get(description="New") == workflow
    assert re.search(
        r'admin, .*Imported from a file.*description: "" → "New"', get_history_text(admin_client, workflow)
    )


def test_confirmation_of_an_outdated_preview_shows_the_new_one(admin_client, workspace):
    workflow = create_workflow({}, workspace=workspace, name="Mine")
    preview = admin_client.post(IMPORT_URL, {"workspace": workspace.id, "update": "on", "text": build_workflow_file()})
    records.save_record(workflow, {"prompt": "Theirs"})
    text = HtmlPage(confirm_import(admin_client, preview)).text
    assert "has changed since your preview" in text and 'prompt: "Theirs" → ""' in text
    assert Workflow.objects.get().prompt == "Theirs"


def test_history_has_the_changes_of_every_interface(admin_client, admin_user, workspace, tmp_path):
    workflow, api = create_workflow({}, {}, workspace=workspace, name="Mine"), Api.for_member(workspace, role="admin")
    LogEntry.objects.log_actions(admin_user.id, [workflow], CHANGE, "From an earlier release.")
    editor = EditorClient(admin_client, workflow)
    editor.set_step_fields(0, wip_limit=3)
    editor.ids.reverse()
    assert editor.save() == ""
    api("PUT", f"/workflows/{workflow.id}/workflow/steps/reorder", {"step_ids": editor.ids[::-1]})
    step_id = api("POST", "/workflow/steps", {"workflow_id": workflow.id, "name": "s2"})["id"]
    api("PATCH", f"/workflow/steps/{step_id}", {"name": "s2"})
    api("DELETE", f"/workflow/steps/{step_id}")
    (tmp_path / "a.yml").write_text(export_document([workflow]).replace("wip_limit: 3", "wip_limit: 4"))
    call_command("workflow", "import", "--update", str(tmp_path / "a.yml"), stdout=(output := io.StringIO()))

    assert list_history(workflow) == [
        ("admin", ['Step "s0": wip_limit: 0 → 3.', 'Reordered the steps: "s1", "s0".']),
        (api.user.username, ['Reordered the steps: "s0", "s1".']),
        (api.user.username, ['Added the step "s2", as number 3 of 3.']),
        (api.user.username, ['Deleted the step "s2".']),
        ("Command line", ['Step "s0": wip_limit: 3 → 4.']),
    ]
    assert f'in the workspace "{workspace}"' in output.getvalue() and "3 → 4" in output.getvalue()
    text = get_history_text(admin_client, workflow)
    assert text.count("wip_limit: 0 → 3") == text.count("From an earlier release.") == 1


@pytest.mark.parametrize(
    ("values", "expected_changes"),
    [
        ({"env_vars": {"A": "secret-1", "B": "secret-3"}}, ["env_vars.B: changed."]),
        ({"env_var_changes": {"A": None, "C": "secret-3"}}, ["env_vars.A: removed.", "env_vars.C: added."]),
        ({"command": ["agent", "--key=secret-3"], "model": "big"}, ["command: changed.", 'model: "" → "big".']),
    ],
)
def test_history_names_a_changed_secret_or_command_without_its_value(workspace, values, expected_changes):
    api, profile = Api.for_member(workspace, is_staff=True), workspace.default_agent_profile
    records.save_record(profile, {"env_vars": {"A": "secret-1", "B": "secret-2"}})
    api("PATCH", f"/agent-profiles/{profile.id}", values)
    assert list_history(profile) == [(api.user.username, expected_changes)]
