"""The step editor's controls for participants, quorums and pull requests, in a browser."""

from playwright.sync_api import expect

from tests.browser import test_editor
from tests.browser.test_editor import ENTER, TURN, add_action, open_step, submit_form
from tests.factories import ProfileFactory, UserFactory

workspace, open_editor = test_editor.workspace, test_editor.open_editor


def test_participants_a_quorum_and_review_actions_are_edited(page, workspace, open_editor, screenshot):
    profile, member = ProfileFactory(name="<b>Codex</b>"), UserFactory(username="ann")
    UserFactory(username="outsider")
    workspace.memberships.create(user=member)
    workflow = open_editor("Build and review")
    step = open_step(page, "Review")
    for _ in range(2):
        step.get_by_role("button", name="Add a participant").click()
    identities = step.get_by_label("Participant", exact=True)
    expect(identities.first.locator("option")).to_have_text(["Choose an agent or a member…", "<b>Codex</b>", "ann"])
    identities.first.select_option(label="<b>Codex</b>")
    submit_form(page)
    expect(step.get_by_text("Participant 2: Choose an agent or a member.")).to_be_visible()
    identities.last.select_option(label="ann")
    step.get_by_label("Participant's role").last.select_option(label="Watcher")
    step.get_by_label("Decision required").last.uncheck()
    moves = step.get_by_role("group", name=TURN)
    moves.get_by_label("Quorum").first.select_option(label="If a number approve…")
    moves.get_by_label("Approvals").fill("2")
    add_action(step, ENTER, "Run an advisory review").get_by_label("Reviewed by").select_option(str(profile.id))
    add_action(step, ENTER, "Wake the agent with a reason").get_by_label("Recipient").select_option(
        label="Each watcher"
    )
    submit_form(page)
    expect(page.get_by_label("Lint findings")).to_contain_text("n_approve:2 is never reached with 1 reviewer")
    expect(page.locator(".kd-diagram")).to_contain_text("if 2 approve")
    expect(open_step(page, "Review").get_by_label("Approvals")).to_have_value("2")
    screenshot("editor-participants")
    stored_step = workflow.steps.get(name="Review")
    assert stored_step.participants == [
        {"role": "reviewer", "agent_profile_id": str(profile.id), "decision_required": True},
        {"role": "watcher", "user_id": member.id, "decision_required": False},
    ]
    assert stored_step.events["on_enter"][2:] == [
        {"type": "run_code_review", "config": {"agent_profile_id": str(profile.id)}},
        {"type": "queue_run", "config": {"target": "participant_role:watcher"}},
    ]
    step.get_by_label("Remove participant").first.click()
    moves.get_by_label("Quorum").last.select_option(label="Without a quorum")
    submit_form(page)
    stored_step.refresh_from_db()
    assert (len(stored_step.participants), len(stored_step.build_definition().quorums)) == (1, 1)


def test_the_options_and_triggers_of_a_pull_request_are_edited(page, open_editor, screenshot):
    workflow = open_editor("Pull request")
    step = open_step(page, "Pull request")
    step.get_by_label("As a draft").check()
    step.get_by_label("Auto-fix").uncheck()
    screenshot("editor-pull-request")
    step.get_by_role("button", name="More triggers").click()
    add_action(step, "When Its Pull Request Is Closed", "Move to the previous step")
    submit_form(page)
    events = workflow.steps.get(name="Pull request").events
    assert events["on_enter"][0]["config"] == {"draft": True, "auto_fix_enabled": False}
    assert events["on_pr_closed"] == [{"type": "move_to_previous"}]
