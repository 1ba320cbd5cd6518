import asyncio
import json
from pathlib import Path

import pytest
from django.core.management import call_command
from jsonschema import Draft202012Validator

from kandev.core.errors import ApplicationError
from mcp_gateway import dispatcher
from mcp_gateway.registry import TOOLS, Mode
from tasks import lifecycle
from tests.factories import AUTO_START, DONE, WORK, ProfileFactory, TaskFactory, build_user_actor, create_workflow
from tests.mcp_gateway.clients import InProcessClient, start_turn
from tests.support.fake_runner import reload_task

EXPECTED_TOOLS = {
    "T": "step_complete update_task message_task stop_task set_task_title add_branch_to_task "
    "update_repository_base_branch report_change_request_auto_fix_outcome",
    "TX": "create_task add_task_dependency remove_task_dependency",
    "TO": "list_related_tasks ask_user_question create_task_plan update_task_plan",
    "TORX": "list_comments reply_to_comment resolve_comment publish_review_findings",
    "TOR": "attach_file get_task_plan",
    "XT": "get_task_change_requests manage_task_change_request update_task_change_request_automation",
    "R": "record_step_decision",
    "TCX": "move_task archive_task delete_task list_task_sessions get_task_conversation list_workspaces list_agents "
    "list_workflows list_workflow_steps list_tasks list_repositories",
    "OR": "list_task_documents get_task_document",
    "O": "write_task_document",
    "X": "list_pending_questions answer_question",
    "CX": "update_task_state create_workflow update_workflow delete_workflow export_workflow "
    "import_workflow create_workflow_step update_workflow_step delete_workflow_step reorder_workflow_steps",
}
MODE_LETTERS = {Mode.TASK: "T", Mode.OFFICE: "O", Mode.REVIEW: "R", Mode.CONFIG: "C", Mode.EXTERNAL: "X"}


def encode_compact_json(value):
    return json.dumps(value, separators=(",", ":"))


@pytest.mark.parametrize("mode", Mode)
def test_each_mode_lists_exactly_its_published_tools(mode):
    expected = [
        f"{name}_kandev"
        for modes, names in EXPECTED_TOOLS.items()
        if MODE_LETTERS[mode] in modes
        for name in names.split()
    ]
    assert sorted(tool["name"] for tool in dispatcher.list_tools(mode, has_code_host=True)["tools"]) == sorted(expected)


@pytest.mark.parametrize("mode", Mode)
def test_tools_are_listed_in_name_order(mode):
    names = [tool["name"] for tool in dispatcher.list_tools(mode)["tools"]]
    assert names == sorted(names)


@pytest.mark.parametrize("mode", Mode)
def test_a_tool_that_a_mode_does_not_list_cannot_be_called_in_it(member, mode):
    agent = InProcessClient.as_user(member, mode)
    for name in {tool.name for tool in TOOLS} - agent.list_tools().keys():
        with pytest.raises(ApplicationError, match=f"There is no tool {name} in {mode} mode. The tools are: "):
            agent.call_tool(name.removesuffix("_kandev"))


def test_a_signal_step_with_a_profile_uses_task_mode_and_prompts_for_tool_search(run_commit_hooks):
    profile = ProfileFactory()
    task = TaskFactory(workflow=create_workflow({**WORK, "agent_profile": profile}, DONE))
    turn, agent = start_turn(task)
    assert (reload_task(task).primary_session.agent_profile, agent.get_principal().mode) == (profile, Mode.TASK)
    assert "`step_complete_kandev`" in turn.prompt and "tool search" in turn.prompt
    assert "step_complete_kandev" in agent.list_tools()


def test_an_office_session_has_no_step_complete_in_its_tools_or_first_prompt(run_commit_hooks):
    turn, agent = start_turn(TaskFactory(workflow=create_workflow(WORK, DONE, style="office")))
    assert "step_complete" not in turn.prompt + encode_compact_json(dispatcher.list_tools(agent.get_principal().mode))
    with pytest.raises(ApplicationError, match="no tool step_complete_kandev in office mode"):
        agent.call_tool("step_complete", summary="Done.")


@pytest.mark.parametrize("mode", [Mode.CONFIG, Mode.EXTERNAL])
def test_step_complete_is_never_advertised_in_config_or_external_mode(mode):
    assert "step_complete" not in encode_compact_json(dispatcher.list_tools(mode))


def test_a_client_with_qualified_names_can_associate_the_canonical_name_with_its_alias(run_commit_hooks):
    turn, agent = start_turn(TaskFactory(workflow=create_workflow(WORK, DONE)))
    assert "canonical" in turn.prompt and "`mcp__kandev__step_complete_kandev`" in turn.prompt
    assert agent.get_principal().mode == Mode.TASK and agent.list_tools()["step_complete_kandev"]


def test_task_mode_tools_do_not_depend_on_whether_the_step_requires_the_signal(run_commit_hooks):
    _, gated = start_turn(TaskFactory(workflow=create_workflow(WORK)))
    _, ungated = start_turn(TaskFactory(workflow=create_workflow({"events": AUTO_START})))
    assert gated.list_tools() == ungated.list_tools()
    assert ungated.call_tool("step_complete", summary="Done.")["accepted"]


def test_an_autopilot_child_asks_its_parent_instead_of_a_person(run_commit_hooks):
    parent = TaskFactory(workflow=create_workflow(WORK), autopilot=True)
    _, parent_agent = start_turn(parent)
    _, child_agent = start_turn(child := TaskFactory(parent=parent, autopilot=True))
    lifecycle.detach_task(child, build_user_actor())  # Its agent has listed the tools, so they must not change.
    assert child_agent.list_tools().keys() - parent_agent.list_tools().keys() == {"ask_parent_question_kandev"}
    assert parent_agent.list_tools().keys() - child_agent.list_tools().keys() == {"ask_user_question_kandev"}


@pytest.mark.parametrize("autopilot", [False, True])
def test_the_task_mode_tool_list_is_at_most_15000_bytes(autopilot):
    assert len(encode_compact_json(dispatcher.list_tools(Mode.TASK, autopilot))) <= 15_000


def test_the_task_mode_tool_list_and_first_prompt_are_at_most_a_third_of_55_kb(run_commit_hooks):
    turn, _ = start_turn(TaskFactory(workflow=create_workflow(WORK, DONE)))
    assert len(encode_compact_json(dispatcher.list_tools(Mode.TASK)) + turn.prompt) <= 55_000 / 3


def test_every_definition_has_only_a_name_description_annotations_and_inlined_schema():
    for tool in TOOLS:
        definition = tool.definition
        assert definition.keys() == {"name", "description", "inputSchema", "annotations"}
        assert definition["description"].endswith(".") and "$ref" not in encode_compact_json(definition)
        Draft202012Validator.check_schema(definition["inputSchema"])
        annotations = {"readOnlyHint": False, "destructiveHint": True} | definition["annotations"]  # MCP's defaults.
        assert annotations["readOnlyHint"] == tool.name.startswith(("list_", "get_", "export_"))
        if tool.name.startswith(("delete_", "archive_", "stop_", "update_", "remove_")):
            assert annotations["destructiveHint"]


def test_update_tools_publish_no_defaults_that_could_overwrite_stored_values():
    for tool in TOOLS:
        if tool.name.startswith("update_") and tool.rest_model:
            assert '"default"' not in encode_compact_json(tool.definition["inputSchema"])


def test_a_validation_error_names_the_invalid_and_the_accepted_arguments(external):
    with pytest.raises(ApplicationError) as error:
        external.call_tool("update_task_state", id="1", state="DONE")
    for fragment in ("task_id: Field required", "id: Unknown field", "'COMPLETED'", "takes: task_id (required), state"):
        assert fragment in error.value.message


def test_a_tool_name_without_the_suffix_returns_the_correct_name(external):
    with pytest.raises(ApplicationError, match="Call list_tasks_kandev"):
        dispatcher.run_tool(external.get_principal(), "list_tasks", {})


def test_without_a_task_all_tools_are_listed_and_task_tools_return_the_attach_command(member):
    agent = InProcessClient.as_user(member, Mode.TASK)
    assert agent.list_tools() == dispatcher.get_tools(Mode.TASK)
    calls_needing_task = {
        "step_complete": {"summary": "Done."},
        "list_related_tasks": {},
        "create_task": {"title": "Child", "parent_id": "self"},
        "ask_user_question": {"questions": [{"prompt": "Which?"}]},
        "get_task_plan": {},
        "set_task_title": {"title": "New"},
        "update_repository_base_branch": {"base_branch": "main"},
    }
    for name, arguments in calls_needing_task.items():
        with pytest.raises(ApplicationError, match="run_mcp --mode task --task ID"):
            agent.call_tool(name, **arguments)


def test_an_unexpected_exception_is_logged_and_returns_a_generic_error(run_commit_hooks, monkeypatch, caplog):
    _, agent = start_turn(TaskFactory(workflow=create_workflow(WORK)))
    monkeypatch.setattr(lifecycle, "signal_step", lambda *_, **__: 1 / 0)
    result = asyncio.run(dispatcher.call_tool(agent.get_principal(), "step_complete_kandev", {"summary": "Done."}))
    assert result == {"error": dispatcher.INTERNAL_ERROR_MESSAGE} and "ZeroDivisionError" in caplog.text


def test_the_tool_reference_matches_the_generated_markdown(capsys):
    call_command("mcp_reference", skip_checks=True)
    reference_path = Path(__file__).parents[2] / "docs" / "mcp-tools.md"
    assert reference_path.read_text() == capsys.readouterr().out, "Run `manage.py mcp_reference > docs/mcp-tools.md`."
