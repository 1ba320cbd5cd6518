import json
from io import StringIO
from pathlib import Path

import jsonschema
import pytest
import yaml
from django.core.management import CommandError, call_command

from tests.factories import WorkspaceFactory
from tests.workflows.document_builders import (
    build_agent_fields,
    build_merge_fields,
    build_move,
    build_step,
    build_workflow_file,
)
from workflows import builtin

SCHEMA_PATH = Path(__file__).parents[2] / "docs" / "workflow.schema.json"


def run_workflow_command(*arguments):
    call_command("workflow", *map(str, arguments), stdout=(output := StringIO()))
    return output.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write_file(content):
        (tmp_path / "mine.json").write_text(content)
        return tmp_path / "mine.json"

    return write_file


def test_import_creates_then_skips_then_updates_and_export_prints_the_workflow(workspace, write_file):
    file = write_file(build_workflow_file())
    subject = f'"Mine" in the workspace "{workspace}".\n  Workflow "Mine":'
    creation = 'Created, with the steps "Work", "Done".'
    assert run_workflow_command("import", file, "--dry-run") == f"Would create {subject} {creation}\n"
    assert run_workflow_command("import", file) == f"Created {subject} {creation}\n"
    assert "pass --update" in run_workflow_command("import", file)
    assert run_workflow_command("import", file, "--update") == f"Updated {subject} Nothing changes.\n"
    assert yaml.safe_load(run_workflow_command("export", "Mine")) == json.loads(
        run_workflow_command("export", "--format", "json")
    )


def test_workspace_option_is_required_with_two_workspaces(workspace, write_file):
    other_workspace = WorkspaceFactory()
    with pytest.raises(CommandError, match="--workspace"):
        run_workflow_command("import", write_file(build_workflow_file()))
    run_workflow_command("import", write_file(build_workflow_file()), "--workspace", other_workspace.name)
    assert other_workspace.workflows.get().name == "Mine"


def test_check_needs_no_database_and_fails_on_a_warning_only_when_strict(write_file):
    file = write_file(build_workflow_file(prompt="@rules"))
    assert run_workflow_command("check", *builtin.WORKFLOW_FILES, "--strict") == ""
    assert run_workflow_command("check", file).startswith(
        f'{file}: warning: Workflow "Mine": No saved prompt is named @rules'
    )
    assert run_workflow_command("check", file, "--strict", "--saved-prompt", "rules") == ""
    with pytest.raises(CommandError, match="1 of 1"):
        run_workflow_command("check", file, "--strict")


def test_check_continues_after_an_invalid_file(write_file, tmp_path):
    with pytest.raises(CommandError, match="2 of 3"):
        run_workflow_command(
            "check",
            tmp_path / "absent.yml",
            write_file(build_workflow_file(build_step("A", **build_agent_fields(build_move(to=5))))),
            builtin.WORKFLOW_FILES[0],
        )


def test_simulate_needs_no_database_and_prints_each_step_with_its_cause_and_prompt(write_file):
    output = run_workflow_command(
        "simulate", write_file(build_workflow_file()), "--description", "Paint it.", "--failed-check"
    )
    assert "   | Paint it.\n" in output
    assert "== Done: the turn completed\n\nThe task is COMPLETED.\n" in output
    assert "--failed-check never applied" in output


def test_simulate_rejects_an_event_for_an_unknown_step(write_file):
    assert "awaits the signal" in run_workflow_command("simulate", write_file(build_workflow_file()), "--halt", "Work")
    with pytest.raises(CommandError, match="Choose from: Work, Done"):
        run_workflow_command("simulate", write_file(build_workflow_file()), "--halt", "Wrok")


def test_simulate_takes_the_repository_checks_and_a_failed_merge(write_file):
    build_fields = build_agent_fields() | {"required_checks": ["*"]}
    steps = (build_step("A", **build_fields), build_step("M", **build_merge_fields()), build_step("Done"))
    output = run_workflow_command(
        "simulate", write_file(build_workflow_file(*steps)), "--failed-merge", "--checks", "x"
    )
    assert output.count("Checks pass: x.") == 2
    assert "== A: its work could not be merged" in output and "== Done: its work is merged" in output


def test_schema_accepts_only_known_merge_strategies():
    validator = jsonschema.Draft202012Validator(json.loads(run_workflow_command("schema")))
    for strategy, is_valid in (("squash", True), ("octopus", False)):
        fields = build_merge_fields(on_enter=[{"type": "merge_to_base", "config": {"strategy": strategy}}])
        assert validator.is_valid(json.loads(build_workflow_file(build_step("M", **fields)))) == is_valid


def test_published_schema_is_current():
    assert SCHEMA_PATH.read_text() == run_workflow_command("schema"), (
        "Run: manage.py workflow schema > docs/workflow.schema.json"
    )


def test_schema_accepts_builtin_and_exported_files_and_rejects_invalid_steps(workspace):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA_PATH.read_text()))
    builtin.install_builtin_workflows(workspace)
    for text in (run_workflow_command("export"), *(path.read_text() for path in builtin.WORKFLOW_FILES)):
        validator.validate(yaml.safe_load(text))
    for invalid_step in (build_step("A", promt=""), build_step("A", events={"on_exit": [build_move()]}), {"name": "A"}):
        assert not validator.is_valid(json.loads(build_workflow_file(invalid_step)))


def test_documented_example_has_no_findings_and_completes(write_file):
    example = write_file((SCHEMA_PATH.parent / "workflows.md").read_text().split("```yaml")[1].split("```")[0])
    assert run_workflow_command("check", example, "--strict") == ""
    assert run_workflow_command("simulate", example, "--failed-check").endswith("The task is COMPLETED.\n")
