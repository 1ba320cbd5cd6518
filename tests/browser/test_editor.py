"""The step editor, in a browser."""

import pytest
import yaml
from playwright.sync_api import expect

from workflows import builtin, serialization
from workflows.models import Workflow, Workspace
from workflows.services import records

ENTER, TURN, CHILDREN = "When a Task Enters", "When the Agent's Turn Completes", "When Child Tasks Complete"


@pytest.fixture
def workspace(live_server, admin_user, sign_in):
    sign_in(admin_user, live_server.url)
    workspace = Workspace.objects.create(name="Home")
    builtin.install_builtin_workflows(workspace)
    return workspace


@pytest.fixture
def open_editor(page, live_server, workspace):
    def open_editor(name):
        workflow = Workflow.objects.get(name=name)
        page.goto(f"{live_server.url}/admin/workflows/workflow/{workflow.id}/change/")
        return workflow

    return open_editor


def get_step_card(page, name):
    return page.locator(".kd-step").filter(has=page.locator(".kd-step-name").get_by_text(name, exact=True))


def open_step(page, name):
    toggle = get_step_card(page, name).locator(".kd-toggle")
    if toggle.get_attribute("aria-expanded") == "false":
        toggle.click()
    return get_step_card(page, name)


def add_action(step, trigger, action):
    section = step.get_by_role("group", name=trigger)
    section.locator("> select").select_option(label=action)
    return section.locator(".kd-action").last


def submit_form(page, button_name="Save"):
    with page.expect_navigation():
        page.get_by_role("button", name=button_name, exact=True).click()


def list_step_names(workflow):
    return [step.name for step in workflow.steps.all()]


def test_delegate_workflow_built_in_the_editor_exports_like_the_builtin(page, live_server, workspace, screenshot):
    expected = yaml.safe_load(serialization.export_document([Workflow.objects.get(name="Delegate")]))
    expected_workflow = expected["workflows"][0]
    expected_workflow["name"] = "Mine"
    page.goto(f"{live_server.url}/admin/")
    screenshot("admin-home")
    page.get_by_role("link", name="Workflows").first.click()
    screenshot("workflow-list")
    page.get_by_role("link", name="New workflow").click()
    page.locator("#id_name").fill("Mine")
    page.get_by_label("Description").fill(expected_workflow["description"])
    page.get_by_label("Workflow for subtasks").select_option(label="Home / Subtask")
    for source, color in zip(expected_workflow["steps"], ["Purple", "Grey", "Yellow", "Green"], strict=True):
        page.get_by_role("button", name="Add step").click()
        page.keyboard.type(source["name"])
        step = get_step_card(page, source["name"])
        step.get_by_label("Prompt").fill(source.get("prompt", ""))
        step.get_by_label("Wait for the completion signal").set_checked(source["name"] != "Done")
        step.get_by_text("Checks, limits and conversations").click()
        step.get_by_label("Required checks").fill("\n".join(source.get("required_checks", ())))
        step.get_by_label("Colour").select_option(label=color)
    get_step_card(page, "Done").get_by_label("Complete task when entering this step").check()
    screenshot("editor-new")

    split = open_step(page, "Split")
    split.get_by_label("New tasks start here").check()
    add_action(split, ENTER, "Start the agent with the prompt")
    move_action = add_action(split, TURN, "Move to step…")
    move_action.get_by_label("Target step").select_option(label="Verify")
    move_action.get_by_label("Blockers").select_option(label="If it has blockers")
    add_action(split, TURN, "Move to the next step")
    add_action(split, CHILDREN, "Move to step…").get_by_label("Target step").select_option(label="Verify")
    wait = open_step(page, "Wait")
    wait.get_by_role("combobox", name=CHILDREN).select_option(label="Move to the next step")
    add_action(wait, TURN, "Move to the next step")
    verify = open_step(page, "Verify")
    add_action(verify, ENTER, "Start the agent with the prompt")
    add_action(verify, TURN, "Move to the next step").get_by_label("Blockers").select_option(label="If no blockers")
    reason = expected_workflow["steps"][2]["events"]["on_children_completed"][0]["config"]["reason"]
    add_action(verify, CHILDREN, "Wake the agent with a reason").get_by_label("Reason").fill(reason)
    submit_form(page)

    page.reload()
    expect(page.get_by_text("No lint findings.")).to_be_visible()
    expect(page.locator(".kd-diagram .kd-name")).to_have_text(["Split", "Wait", "Verify", "Done"])
    screenshot("editor-saved")
    expect(open_step(page, "Wait").get_by_role("combobox", name=CHILDREN)).to_have_value("move_to_next")
    expect(get_step_card(page, "Wait")).to_contain_text("Archived or ephemeral children are ignored")
    open_step(page, "Split")
    screenshot("editor-open")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export YAML").click()
    assert yaml.safe_load(download.value.path().read_bytes()) == expected


def test_merge_action_shows_its_triggers_and_stores_its_strategy(page, open_editor, screenshot):
    workflow = open_editor("Kanban")
    step = open_step(page, "Review")
    expect(step.get_by_role("group", name="When Its Work Is Merged")).to_have_count(0)
    add_action(step, ENTER, "Merge into the base branch").get_by_label("Merge strategy").select_option(label="Squash")
    add_action(step, "When Its Work Is Merged", "Move to the next step")
    add_action(step, "When the Merge Fails", "Move to the previous step")
    submit_form(page)
    events = workflow.steps.get(name="Review").events
    assert events["on_enter"] == [{"type": "merge_to_base", "config": {"strategy": "squash"}}]
    assert events["on_merged"] == [{"type": "move_to_next"}]
    assert events["on_merge_failed"] == [{"type": "move_to_previous"}]
    expect(open_step(page, "Review").get_by_label("Merge strategy")).to_have_value("squash")
    screenshot("editor-merge")


def test_steps_are_reordered_by_drag_and_by_button(page, open_editor):
    workflow = open_editor("Kanban")
    start, end = (get_step_card(page, name).locator(".kd-handle").bounding_box() for name in ("Review", "Backlog"))
    page.mouse.move(start["x"] + 8, start["y"] + 8)
    page.mouse.down()
    page.mouse.move(end["x"] + 8, start["y"] - 5, steps=5)

    def drag_to_first_position():
        page.mouse.move(end["x"] + 8, end["y"] - 6, steps=3)
        return page.locator(".kd-step-name").first.inner_text() == "Review"

    assert any(drag_to_first_position() for _ in range(200))
    page.mouse.up()
    expect(page.locator(".kd-step")).to_have_count(4)
    get_step_card(page, "Done").get_by_label("Move step up").click()
    submit_form(page)
    assert list_step_names(workflow) == ["Review", "Backlog", "Done", "In progress"]
    expect(page.get_by_label("Lint findings")).to_contain_text("No step completes the task")


def test_save_preserves_action_keys_that_have_no_control(page, open_editor, workspace):
    wait = Workflow.objects.get(name="Delegate").steps.get(name="Wait")
    wake = {"type": "queue_run", "note": "mine", "config": {"reason": "two\nlines", "payload": {"id": 2**62 + 1}}}
    data = {"type": "set_workflow_data", "config": {"key": "seen", "value": [1.0, None]}}
    move = {"type": "move_to_next", "config": {"if": {"checks": "passed"}, "colour": "red"}}
    records.save_record(
        wait, {"events": {"on_children_completed": [wake, move], "on_exit": [data]}, "color": "#123456"}
    )
    open_editor("Delegate")
    step = open_step(page, "Wait")
    expect(step).to_contain_text("Also kept: payload")
    step.get_by_label(f"{CHILDREN}, action 2").select_option(label="Move to the previous step")
    submit_form(page)
    wait.refresh_from_db()
    assert wait.events == {"on_children_completed": [wake, {**move, "type": "move_to_previous"}], "on_exit": [data]}
    assert wait.color == "#123456"


def test_session_rules_and_a_heartbeat_are_edited_and_loaded_again(page, open_editor, screenshot):
    workflow = open_editor("Delegate")
    step = open_step(page, "Wait")
    add_action(step, ENTER, "Set the agent's model and options").get_by_role("button", name="Add a rule").click()
    for label, text in {"Agent name": "Claude", "Model": "opus", "Options": "effort=high, fast = on"}.items():
        step.get_by_role("textbox", name=label, exact=True).fill(text)
    step.get_by_role("button", name="More triggers").click()
    add_action(step, "At Each Heartbeat", "Wake the agent with a reason").get_by_label("Idle seconds").fill("300")
    submit_form(page)
    events = workflow.steps.get(name="Wait").events
    rule = {"agent_name": "Claude", "operation": "set", "model": "opus"}
    assert events["on_enter"][0]["config"] == {"rules": [{**rule, "config_options": {"effort": "high", "fast": "on"}}]}
    assert events["on_heartbeat"] == [{"type": "queue_run", "config": {"cadence_seconds": 300}}]
    open_editor("Delegate")
    step = open_step(page, "Wait")
    expect(step.get_by_label("Idle seconds")).to_have_value("300")
    expect(step.get_by_label("Options", exact=True)).to_have_value("effort=high, fast=on")
    screenshot("editor-triggers")


def test_unsaved_step_can_be_referenced_by_other_steps(page, open_editor):
    workflow = open_editor("Subtask")
    page.get_by_role("button", name="Add step").click()
    page.keyboard.type("Queue")
    work = open_step(page, "Work")
    work.get_by_text("Checks, limits and conversations").click()
    work.get_by_label("Pull tasks from").select_option(label="Queue")
    work.get_by_label("Go back to the conversation of").select_option(label="Queue")
    for _ in range(2):
        submit_form(page)
        open_step(page, "Work")
    work, _, queue = workflow.steps.all()
    assert (work.pull_from_step, work.session_target) == (queue, {"kind": "step", "step_id": str(queue.id)})


def test_saving_an_unchanged_form_changes_nothing(page, open_editor):
    workflow = open_editor("Build and review")
    original_export = serialization.export_document([workflow])
    open_step(page, "Review")
    submit_form(page)
    expect(page.get_by_text("is saved")).to_be_visible()
    assert serialization.export_document([Workflow.objects.get(id=workflow.id)]) == original_export


def test_deleting_a_move_target_is_rejected_and_the_form_keeps_its_edits(page, open_editor, screenshot):
    workflow = open_editor("Delegate")
    open_step(page, "Wait").get_by_label("Name", exact=True).fill("Sleep")
    get_step_card(page, "Verify").get_by_label("Delete").check()
    submit_form(page)
    screenshot("editor-delete-conflict")
    expect(page.get_by_text('"Verify" is used by the step "Split"')).to_be_visible()
    assert list_step_names(workflow) == ["Split", "Wait", "Verify", "Done"]
    for trigger in (TURN, CHILDREN):
        open_step(page, "Split").get_by_role("group", name=trigger).get_by_label("Remove action").first.click()
    submit_form(page)
    assert list_step_names(workflow) == ["Split", "Sleep", "Done"]


def test_move_without_a_target_shows_an_error_on_its_step(page, open_editor, screenshot):
    open_editor("Subtask")
    add_action(open_step(page, "Done"), TURN, "Move to step…")
    submit_form(page)
    screenshot("editor-error")
    expect(get_step_card(page, "Done").get_by_text("Choose the step to move to")).to_be_visible()


def test_duplicate_and_import_work_from_the_editor(page, open_editor, screenshot, tmp_path):
    workflow = open_editor("Plan and build")
    submit_form(page, "Duplicate")
    expect(page.locator("#id_name")).to_have_value("Plan and build (copy)")
    text = serialization.export_document([workflow]).replace("Plan and build", "<b>Brought</b>")
    (tmp_path / "mine.yml").write_text(text.replace("complete_task_on_enter: true", "complete_task_on_enter: false"))
    with page.expect_navigation():  # Waits for the load event, on which Unfold attaches its file input listener.
        page.get_by_role("link", name="Import").click()
    page.locator("#id_file").set_input_files(tmp_path / "mine.yml")
    expect(page.get_by_role("textbox", name="Choose file to upload")).to_have_value("mine.yml")
    submit_form(page, "Preview")
    expect(page.get_by_label("Preview")).to_contain_text("Would create “<b>Brought</b>”")
    screenshot("import-preview")
    submit_form(page, f"Import into “{workflow.workspace.name}”")
    expect(page.get_by_label("Result")).to_contain_text("No step completes the task")
    screenshot("import")
    page.get_by_role("link", name="Open <b>Brought</b>").click()
    page.locator(".kd-diagram").get_by_role("link", name="Build").click()
    expect(get_step_card(page, "Build").get_by_label("Prompt")).to_be_visible()
