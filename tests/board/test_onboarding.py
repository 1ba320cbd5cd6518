import shlex
import shutil

import pytest

from tasks.models import Task
from tasks.runner.acp import handshake
from tests.board.html_page import HtmlPage, get_page
from tests.factories import AGENT_COMMAND, ProfileFactory, create_checkout, run_git
from tests.support.fake_runner import claim_next_turn
from workflows.models import AgentProfile, Repository, Workspace


@pytest.fixture
def form_data(workflow, user, tmp_path):
    AgentProfile.objects.all().delete()
    user.is_staff = True
    user.save()
    path = create_checkout(tmp_path / "project")
    setup = {"inspected_path": str(path), "default_branch": "main", "skip_agent_test": "on"}
    fields = {"agent": "claude", "local_path": str(path), "title": "Begin", "workflow": workflow.id}
    return {**fields, **setup, "csrfmiddlewaretoken": "k"}


def request_proposal(client, form_data, **fields):
    """Submit the form for the first time, and return the values of the setup fields in the response."""
    response = client.post("/start", {**form_data, "inspected_path": "", **fields})
    assert "Confirm and start the task" in response.text
    return {field.name: field.value() for field in response.context["setup_form"]}


def test_setup_is_proposed_before_anything_is_stored_and_is_stored_as_edited(client, form_data, tmp_path):
    path = create_checkout(tmp_path / "go", {"go.mod": "module example\n", ".gitignore": ".env*\n"})
    run_git(path, "switch", "-qc", "develop")
    (path / ".env").write_text("KEY=1")

    proposal = request_proposal(client, form_data, local_path=str(path))

    assert proposal == {
        "inspected_path": str(path),
        "default_branch": "develop",
        "setup_script": "go mod download",
        "test_command": "go test ./...",
        "copy_files": ".env",
    }
    assert not (AgentProfile.objects.exists() or Repository.objects.exists() or Task.objects.exists())
    edits = {"default_branch": "main", "setup_script": "a\r\nb", "copy_files": ".env\r\n\r\nkeys/*"}
    client.post("/start", {**form_data, "local_path": str(path), **proposal, **edits})
    repository = Task.objects.get().repositories.get()
    assert (repository.default_branch, repository.setup_script) == ("main", "a\nb")
    assert (repository.checks, repository.copy_files) == ({"tests": "go test ./..."}, [".env", "keys/*"])


def test_empty_test_command_stores_no_check(client, form_data):
    client.post("/start", {**form_data, "test_command": " "})
    assert Repository.objects.get().checks == {}


def test_changed_path_gets_a_new_proposal(client, form_data, tmp_path):
    path = create_checkout(tmp_path / "rust", {"Cargo.toml": "[package]"})
    response = client.post("/start", {**form_data, "local_path": str(path), "test_command": "stale-command"})
    assert "cargo test" in response.text and "stale-command" not in response.text
    assert not Repository.objects.exists()


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"default_branch": ""}, "Enter the branch"),
        ({"default_branch": "trunk"}, 'no commit on the branch "trunk"'),
        ({"default_branch": "main~0"}, "not a valid git branch name"),
        ({"copy_files": "../.env"}, "must be relative to the checkout"),
        ({"title": ""}, "Give the task a title"),
    ],
)
def test_invalid_confirmation_keeps_the_edits_and_stores_nothing(client, form_data, fields, expected_error):
    response = client.post("/start", {**form_data, "setup_script": "</textarea>edited", **fields})
    assert expected_error in HtmlPage(response).text
    assert "&lt;/textarea&gt;edited</textarea>" in response.text
    assert not (AgentProfile.objects.exists() or Repository.objects.exists() or Task.objects.exists())


def test_damaged_git_directory_is_an_error_on_the_path(client, form_data, tmp_path):
    (tmp_path / "damaged/.git").mkdir(parents=True)
    response = client.post("/start", {**form_data, "local_path": str(tmp_path / "damaged")})
    assert "not a usable git checkout" in response.context["form"].errors["local_path"][0]


def test_duplicate_submission_creates_one_profile_repository_and_started_task(client, workflow, form_data):
    assert "Choose an agent" in get_page(client, "/").text
    responses = [client.post("/start", form_data) for _ in range(2)]
    task = Task.objects.get()
    assert {response["Location"] for response in responses} == {f"/tasks/{task.id}"}
    assert task.workspace.default_agent_profile == AgentProfile.objects.get(agent_id="claude")
    assert task.repositories.get() == Repository.objects.get(name="project")
    assert "Begin" in claim_next_turn(task).prompt
    assert get_page(client, "/").list_ids("card-") == [str(task.id)]


def test_equivalent_path_reuses_the_repository(client, form_data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    client.post("/start", form_data)
    client.post("/start", {**form_data, "agent": "codex", "local_path": "~/project/"})
    assert Repository.objects.get().tasks.count() == 2


def submit_command(client, form_data, command, **fields):
    agent_fields = {"agent": "other", "command": command, "skip_agent_test": ""}
    return client.post("/start", {**form_data, **agent_fields, "local_path": "", **fields})


@pytest.mark.slow
def test_preset_is_tested_if_it_is_installed_and_needs_npx_otherwise(client, form_data, tmp_path, monkeypatch):
    for program in ("bwrap", "git"):  # The sandbox needs both.
        (tmp_path / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path))
    for program, expected_text in [("other", "not installed"), ("claude-agent-acp", "exited with status 3")]:
        (tmp_path / program).write_text("#!/bin/sh\nexit 3\n")
        (tmp_path / program).chmod(0o755)
        assert expected_text in submit_command(client, form_data, "", agent="claude").text
    (tmp_path / "claude-agent-acp").rename(tmp_path / "npx")
    submit_command(client, form_data, "", agent="claude")
    assert Task.objects.get().agent_profile.name == "Claude"


@pytest.mark.slow
def test_custom_agent_is_tested_named_as_it_reports_and_created_once(client, form_data):
    assert "No closing quotation" in submit_command(client, form_data, "'a").text
    for title in ("First", "Second"):
        submit_command(client, form_data, shlex.join([*AGENT_COMMAND, "a b"]), title=title)
    profile = AgentProfile.objects.get()
    assert (profile.name, profile.command) == ("kandev-scripted-agent", [*AGENT_COMMAND, "a b"])
    assert Task.objects.filter(agent_profile=profile).count() == 2


@pytest.mark.parametrize(
    ("command", "expected_error"),
    [
        ("/nonexistent/agent", "/nonexistent/agent cannot be run: No such file or directory."),
        ("sh -c 'echo usage; echo no such option >&2; exit 2'", "status 2 without answering over ACP. no such option"),
        ("""sh -c 'echo "$0"' '{"id": 0, "result": {"protocolVersion": 9}}' """, "does not support ACP version 1"),
        ("""sh -c 'echo "$0"' '{"id": 0, "error": {"message": "Expired"}}' """, "Expired"),
        ("cat", "did not answer over ACP within 0.05 seconds"),
    ],
)
@pytest.mark.slow
def test_agent_that_fails_the_handshake_is_not_stored(client, form_data, monkeypatch, command, expected_error):
    if command == "cat":
        monkeypatch.setattr(handshake, "TIMEOUT_SECONDS", 0.05)
    text = HtmlPage(submit_command(client, form_data, command)).text
    assert expected_error in text and "Use it without a test" in text
    assert not (AgentProfile.objects.exists() or Task.objects.exists())


def test_untested_agents_get_distinct_names_from_their_commands(client, form_data):
    for command in ("/nonexistent/python3 -I /a/helper.py", "/nonexistent/env A=1 npx -y @scope/helper@2 --acp"):
        submit_command(client, form_data, command, skip_agent_test="on")
        Workspace.objects.update(default_agent_profile=None)
    assert [profile.name for profile in AgentProfile.objects.all()] == ["helper", "helper 2"]


@pytest.mark.parametrize(
    ("env_vars", "replace_default", "profile_count", "is_default_replaced"),
    [({}, "on", 1, True), ({"KEY": "value"}, "on", 2, True), ({}, "", 2, False)],
)
@pytest.mark.slow
def test_default_that_does_not_start_is_replaced_after_a_confirmation(
    client, form_data, env_vars, replace_default, profile_count, is_default_replaced
):
    broken_profile = ProfileFactory(name="typo", command=["/nonexistent/typo"], env_vars=env_vars)
    Workspace.objects.update(default_agent_profile=broken_profile)

    response = submit_command(client, form_data, shlex.join(AGENT_COMMAND))

    assert "“typo”, does not start" in response.text and not Task.objects.exists()
    confirmation = {"shown_default_id": broken_profile.id, "replace_default": replace_default}
    submit_command(client, form_data, shlex.join(AGENT_COMMAND), **confirmation)
    task = Task.objects.get()
    assert (task.agent_profile.command, AgentProfile.objects.count()) == (AGENT_COMMAND, profile_count)
    assert task.workspace.default_agent_profile == (task.agent_profile if is_default_replaced else broken_profile)


def test_invalid_path_keeps_the_input_and_stores_nothing(client, form_data, tmp_path):
    page = HtmlPage(client.post("/start", {**form_data, "local_path": str(tmp_path), "description": "Many words"}))
    assert "root directory of a git checkout" in page.text and "Many words" in page.text
    assert not AgentProfile.objects.exists() and not Task.objects.exists()


def test_only_staff_add_agents_and_repositories(client, user, form_data):
    user.is_staff = False
    user.save()
    assert "only staff can add one" in HtmlPage(client.post("/start", form_data)).text
    profile = AgentProfile.objects.create(name="Given", agent_id="codex")
    assert "Only staff change repositories" in HtmlPage(client.post("/start", {**form_data, "agent": profile.id})).text
    response = client.post("/start", {**form_data, "agent": profile.id, "inspected_path": ""})
    assert "Only staff change repositories" in response.text and not response.context["setup_form"]
    assert AgentProfile.objects.count() == 1 and not Repository.objects.exists()


def test_url_is_stored_without_being_contacted(client, form_data):
    form_data["local_path"] = "git@code.invalid:group/shop.git"
    proposal = request_proposal(client, form_data)
    client.post("/start", form_data | proposal)
    repository = Task.objects.get().repositories.get()
    assert (repository.name, repository.local_path, repository.default_branch) == ("shop", "", "")
    assert repository.remote_url == form_data["local_path"]
