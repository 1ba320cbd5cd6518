"""The `on_pr_*` triggers, what may be merged, and what follows a merge or a closing."""

from dataclasses import replace

import pytest

from kandev.core.errors import Conflict, Forbidden
from tasks import lifecycle
from tasks.lifecycle.dispatch import file_claims, file_reports, run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.runner.handlers.pull_request import is_for_current_work
from tests.factories import DONE, NEXT, build_user_actor
from tests.lifecycle import helpers
from tests.lifecycle.helpers import APPROVAL, build_action
from tests.lifecycle.pull_request_scenario import BUILD, Scenario, build_pull_request_step
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, reload_task

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("run_commit_hooks")]

CHECKED_BUILD = {**BUILD, "required_checks": ["tests"]}
MERGE = {"events": {"on_enter": [{"type": "merge_pull_request"}]}}
TRIGGER_CAUSES = {
    "on_pr_ready": lambda host: None,
    "on_pr_checks_failed": lambda host: host.set_check("failed"),
    "on_pr_changes_requested": lambda host: host.submit_review("changes_requested"),
    "on_pr_merged": lambda host: setattr(host, "state", "merged"),
    "on_pr_closed": lambda host: setattr(host, "state", "closed"),
}


def pass_checks(scenario):
    for host in scenario.branches.values():
        host.set_check("passed")


def queue_merge(**options):
    scenario = Scenario(auto_merge_enabled=True, **options).open()
    pass_checks(scenario)
    scenario.poll()
    assert scenario.task.runs.get(ended_at=None).payload["operation"] == "merge"
    return scenario


@pytest.mark.parametrize("trigger", TRIGGER_CAUSES)
def test_each_trigger_fires_once(trigger):
    events = {name: [build_action("set_workflow_data", key=name, value=True)] for name in TRIGGER_CAUSES}
    scenario = Scenario(events=events, auto_fix_enabled=False).open()
    pass_checks(scenario)
    TRIGGER_CAUSES[trigger](scenario.host)
    for _ in range(2):
        scenario.host.post_comment("It changes the fingerprint.", has_write_access=False)
        scenario.settle()
    assert scenario.list_fired_triggers() == [trigger]
    assert reload_task(scenario.task).workflow_data == {trigger: True}
    assert (scenario.state == "COMPLETED") == (trigger == "on_pr_merged")


def test_merge_pull_request_merges_the_approved_head_and_no_later_one():
    scenario = Scenario(BUILD, build_pull_request_step({"on_pr_ready": APPROVAL}), MERGE, DONE).open()
    for pushes_commit in (True, False):
        pass_checks(scenario)
        scenario.settle()
        assert (scenario.wait_detail, scenario.merged_heads) == ('The move to "s2" waits for approval.', [])
        lifecycle.approve_move(scenario.task.id, build_user_actor())
        if pushes_commit:
            scenario.host.head_commit = "foreign"
        scenario.settle()
    assert (scenario.merged_heads, get_step_name(scenario.task), len(scenario.prompts)) == (["foreign"], "s3", 1)


def test_an_objection_that_arrives_while_the_merge_is_queued_stops_it():
    scenario = queue_merge(auto_fix_enabled=False)
    scenario.host.submit_review("changes_requested")
    scenario.settle()
    assert "waits for reviewer to review it again" in scenario.wait_detail
    scenario.host.submit_review("approved")
    scenario.settle()
    assert (scenario.state, scenario.operations.count("merge")) == ("COMPLETED", 1)


def test_a_merge_is_repeated_if_the_host_returns_to_the_same_state():
    scenario = queue_merge()
    scenario.host.has_conflict = True
    scenario.execute_claim(claim_run())
    scenario.host.has_conflict = False
    scenario.settle()
    assert (scenario.state, scenario.operations.count("merge")) == ("COMPLETED", 2)


def test_an_unfinished_test_for_conflicts_is_read_again():
    scenario = Scenario(auto_merge_enabled=True).open()
    pass_checks(scenario)
    for has_conflict in (None, False):
        scenario.host.has_conflict = has_conflict
        scenario.settle()
        assert (scenario.state == "COMPLETED") == (has_conflict is False)


def test_a_merge_is_repeated_when_auto_merge_is_enabled_again():
    scenario = queue_merge()
    for is_enabled in (False, True):
        lifecycle.update_pull_request(
            scenario.task.id, build_user_actor(), scenario.row.id, auto_merge_enabled=is_enabled
        )
        scenario.settle()
        assert (scenario.state == "COMPLETED") == is_enabled


def test_a_refused_merge_is_named_and_repeated_after_a_change():
    scenario = queue_merge()
    scenario.merge_error = "The branch is protected."
    scenario.settle()
    assert scenario.wait_detail == "owner/name#1 was not merged. The branch is protected."
    scenario.merge_error = ""
    scenario.host.submit_review("approved")
    scenario.settle()
    assert (scenario.state, scenario.operations.count("merge")) == ("COMPLETED", 2)


def test_a_turn_on_the_pull_requests_step_passes_the_earlier_checks_before_a_push():
    scenario = Scenario(CHECKED_BUILD, build_pull_request_step(auto_merge_enabled=True), DONE).open()
    checked_head = scenario.host.head_commit
    helpers.send_message(scenario.task)
    scenario.finish_turn(claim_next_turn(scenario.task))
    helpers.run_checks(scenario.task, passed=False, output="1 failed")
    turn = claim_next_turn(scenario.task)
    assert "1 failed" in turn.prompt and scenario.host.head_commit == checked_head
    scenario.finish_turn(turn)
    scenario.settle()
    assert scenario.operations == ["check", "open", "check", "push"]


def test_files_that_changed_after_their_approval_wait_for_a_user():
    scenario = Scenario(BUILD, build_pull_request_step({"on_pr_ready": APPROVAL}), MERGE, DONE).open()
    pass_checks(scenario)
    scenario.settle()
    lifecycle.approve_move(scenario.task.id, build_user_actor())
    scenario.merge_error = "Refused."
    scenario.settle()
    helpers.send_message(scenario.task)
    scenario.settle()
    scenario.merge_error = ""
    pass_checks(scenario)
    scenario.settle()
    assert "have changed since they were approved" in scenario.wait_detail and not scenario.merged_heads


def test_others_commits_pass_the_checks_although_a_brake_delays_that():
    scenario = Scenario(CHECKED_BUILD, build_pull_request_step(auto_merge_enabled=True), DONE).open()
    scenario.host.head_commit = "foreign"
    pass_checks(scenario)
    scenario.poll()
    fetch = claim_run()
    lifecycle.report_fix_outcome(scenario.task.id, helpers.build_external_agent_actor(), "blocked", "Stuck.")
    scenario.execute_claim(fetch)
    lifecycle.update_pull_request(scenario.task.id, build_user_actor(), scenario.row.id)  # It releases the brake.
    scenario.execute_claim(helpers.claim_run_of_type(scenario.task, file_claims.CheckClaim))
    scenario.settle()
    assert scenario.merged_heads == ["foreign"]


def test_a_review_without_a_commit_does_not_approve_a_head_that_is_new_with_it():
    scenario = Scenario(auto_merge_enabled=True).open()
    scenario.host.submit_review("approved", commit=None)
    scenario.host.head_commit = "foreign"
    pass_checks(scenario)
    scenario.settle()
    assert "waits for a new approval" in scenario.wait_detail


def test_a_pull_request_for_another_base_is_not_merged():
    scenario = Scenario(auto_merge_enabled=True).open()
    scenario.host.base_branch = "release"
    pass_checks(scenario)
    scenario.settle()
    assert "targets release, but the task's base is main" in scenario.wait_detail
    with pytest.raises(Conflict, match="targets release"):
        lifecycle.merge_pull_requests(scenario.task.id, build_user_actor())


def test_a_queued_merge_stops_when_the_tasks_base_is_changed():
    scenario = queue_merge()
    helpers.patch_task(
        scenario.task, repositories=[{"repository_id": scenario.repositories[0].id, "base_branch": "next"}]
    )
    setup = claim_run()
    [checkout] = setup.worktree.checkouts
    worktree = setup.worktree.with_checkout(checkout.with_state(base_ref="refs/heads/next"))
    file_reports.finish_setup(setup.task_id, setup.run_id, worktree)
    scenario.settle()
    assert "targets main, but the task's base is next" in scenario.wait_detail and not scenario.merged_heads


def test_a_stopped_task_still_completes_after_its_merge():
    scenario = Scenario().open()
    scenario.host.state = "merged"
    scenario.poll()
    lifecycle.stop_agent(scenario.task.id, build_user_actor())
    scenario.settle()
    assert (scenario.state, scenario.operations) == ("COMPLETED", ["open", "finish"])


def test_a_merge_during_a_fix_fires_the_trigger_of_the_pull_requests_step():
    scenario = Scenario(BUILD, build_pull_request_step({"on_pr_merged": NEXT}), {}, DONE).open()
    scenario.host.set_check("failed")
    scenario.poll()
    scenario.host.state = "merged"
    scenario.settle()
    assert (get_step_name(scenario.task), len(scenario.prompts)) == ("s2", 1)


def test_closing_during_a_fix_opens_no_second_pull_request():
    scenario = Scenario().open()
    scenario.host.set_check("failed")
    scenario.poll()
    turn = claim_next_turn(scenario.task)
    scenario.host.state = "closed"
    scenario.poll()
    scenario.finish_turn(turn)
    scenario.settle()
    assert "owner/name#1 was closed" in scenario.wait_detail and len(scenario.client.pull_requests) == 1


def test_an_interrupted_merge_is_retried_only_after_the_host_has_had_time_to_finish_it():
    scenario = Scenario().open()
    lifecycle.merge_pull_requests(scenario.task.id, build_user_actor())
    claim = claim_run()
    run_reports.finish_run(claim.task_id, claim.run_id, RunResult(outcome=RunOutcome.LOST, error="Crashed."))
    assert claim_run() is None
    helpers.skip_retry_delays()
    assert claim_run().operation == "merge"


def test_an_opening_that_is_retried_after_the_merge_opens_no_second_pull_request():
    scenario = Scenario().open()
    scenario.request_opening()
    claim = claim_run()
    scenario.host.state = "merged"
    scenario.poll()
    run_reports.finish_run(claim.task_id, claim.run_id, RunResult(outcome=RunOutcome.LOST, error="Crashed."))
    helpers.skip_retry_delays()
    scenario.settle()
    assert (scenario.state, len(scenario.client.pull_requests)) == ("COMPLETED", 1)


def test_an_unlinked_pull_request_is_adopted_only_if_it_is_open_or_has_merged_this_work_or_after_a_crash():
    scenario = Scenario().open()
    lifecycle.unlink_pull_request(scenario.task.id, build_user_actor(), scenario.row.id)
    scenario.request_opening()
    claim, values = claim_run(), scenario.host.build_snapshot().pull_request

    def is_adopted(is_retry=False, **fields):
        return is_for_current_work(
            replace(claim, is_retry=is_retry), replace(values, **fields), *claim.worktree.checkouts
        )

    assert is_adopted() and is_adopted(state="merged") and is_adopted(state="closed", is_retry=True)
    assert not is_adopted(state="closed") and not is_adopted(state="merged", head_commit="earlier")


def test_a_completed_tasks_pull_request_can_be_reopened():
    scenario = Scenario(BUILD, DONE).open()
    scenario.request_opening()
    scenario.settle()
    for state, detail in (("closed", "Reopen it"), ("open", "waits for its checks")):
        scenario.host.state = state
        scenario.settle()
        assert detail in scenario.wait_detail


def test_several_repositories_are_merged_only_when_all_are_ready():
    scenario = Scenario(auto_merge_enabled=True, repository_count=2).open()
    scenario.host.set_check("passed")
    scenario.settle()
    assert (scenario.wait_detail, scenario.merged_heads) == ("owner/name#2 waits for its checks.", [])
    pass_checks(scenario)
    scenario.settle()
    assert (scenario.state, len(scenario.merged_heads)) == ("COMPLETED", 2)


def test_only_a_user_can_unlink_the_closed_one_of_several_which_completes_the_task():
    scenario = Scenario(repository_count=2).open()
    scenario.host.state, scenario.client.pull_requests[2].state = "closed", "merged"
    scenario.settle()
    with pytest.raises(Forbidden):
        lifecycle.unlink_pull_request(scenario.task.id, helpers.build_external_agent_actor(), scenario.row.id)
    lifecycle.unlink_pull_request(scenario.task.id, build_user_actor(), scenario.row.id)
    assert scenario.state == "COMPLETED"


def test_work_in_a_repository_without_a_pull_request_stops_auto_merge():
    scenario = Scenario(BUILD, {}, DONE, repository_count=2)
    scenario.finish_turn(claim_next_turn(scenario.task), repository_count=1)
    scenario.request_opening(auto_merge_enabled=True)
    scenario.settle()
    for status in ("failed", "passed"):
        scenario.host.set_check(status)
        scenario.settle()
    assert "has no pull request. Open one." in scenario.wait_detail


def test_a_linked_pull_request_does_not_hide_the_tasks_own():
    scenario = Scenario(auto_merge_enabled=True).open()
    linked = scenario.client.add_pull_request("other")
    lifecycle.link_pull_request(scenario.task.id, build_user_actor(), linked.number)
    scenario.settle()
    pass_checks(scenario)
    scenario.settle()
    assert (scenario.host.state, scenario.wait_detail) == ("merged", "owner/name#2 waits for its checks.")
    linked.state = "merged"
    scenario.settle()
    assert scenario.state == "COMPLETED"


def test_an_agents_link_has_no_effect_until_a_user_links_it_too():
    scenario = Scenario().open()
    lifecycle.unlink_pull_request(scenario.task.id, build_user_actor(), scenario.row.id)
    scenario.host.state = "merged"
    for actor, is_completed in ((helpers.build_external_agent_actor(), False), (build_user_actor(), True)):
        lifecycle.link_pull_request(scenario.task.id, actor, 1)
        scenario.settle()
        assert (scenario.state == "COMPLETED") == is_completed
