"""Pull requests in lint and in the dry run."""

import pytest

from tests.factories import NEXT, QUEUE_RUN
from tests.lifecycle.helpers import build_action
from tests.workflows.document_builders import build_agent_fields, build_move, build_step, build_workflow_file
from tests.workflows.test_lint import list_findings
from tests.workflows.test_simulation import FILES, run_simulation

BUILD, DONE = build_step("Build", **build_agent_fields()), build_step("Done")
MERGE = [{"type": "merge_pull_request"}]


def build_pull_request_step(options=None, **events):
    return build_step("Open", events={"on_enter": [build_action("create_pull_request", **options or {})], **events})


def list_step_names(lines):
    return [line.text.partition(":")[0] for line in lines if line.kind == "step"]


def test_lint_reports_a_merge_only_if_no_step_opens_a_pull_request():
    merge_step = build_step("Merge", events={"on_enter": MERGE})
    assert list_findings(BUILD, merge_step, DONE) == [("warning", "merge-without-pull-request", "Merge")]
    open_step = build_pull_request_step(on_pr_ready=[build_move(approval=True)], on_pr_merged=[build_move(to=3)])
    assert list_findings(BUILD, open_step, merge_step, DONE) == []


@pytest.mark.parametrize(
    ("events", "expected_steps", "expected_end_kind"),
    [
        ([], ["Merge", "Done"], "completed"),
        (["on_pr_checks_failed"] * 10, ["Build", "Pull request"] * 10 + ["Merge", "Done"], "completed"),
        (["on_pr_changes_requested", "on_pr_merged"], ["Build", "Pull request", "Done"], "completed"),
        (["on_pr_closed"], [], "stopped"),
    ],
)
def test_dry_run_follows_the_builtin_workflow_to_its_merge(events, expected_steps, expected_end_kind):
    lines = run_simulation(FILES["pull-request"], *((event, "") for event in events))
    assert (list_step_names(lines), lines[-1].kind) == (["Build", "Pull request", *expected_steps], expected_end_kind)


@pytest.mark.parametrize(
    ("step", "event", "expected_text"),
    [
        (build_pull_request_step(), None, "A person merges"),
        (build_pull_request_step({"auto_merge_enabled": True}), None, "Kandev merges"),
        (build_pull_request_step(on_pr_ready=MERGE), None, "Kandev merges"),
        (build_pull_request_step(on_pr_merged=NEXT), None, "on_pr_merged fires"),
        (build_pull_request_step(on_pr_checks_failed=QUEUE_RUN), "on_pr_checks_failed", "(the logs of its failed"),
        (build_pull_request_step({"auto_fix_enabled": False}), "on_pr_checks_failed", 'stays on "Open" for a user'),
    ],
)
def test_dry_run_applies_the_options_and_triggers_of_the_step(step, event, expected_text):
    lines = run_simulation(build_workflow_file(BUILD, step, DONE), *([(event, "")] if event else []))
    assert list_step_names(lines).count("Build") == 1
    assert any(expected_text in line.text for line in lines)
