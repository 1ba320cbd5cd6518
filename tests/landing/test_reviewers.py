"""Reviewer agents as real processes, on a real repository."""

from kandev.demo.scripted_agent import build_script
from tests.factories import DONE, WORK
from tests.landing.project import build_commit_op
from tests.lifecycle.test_quorum import build_review_step
from tests.support.server import SIGNAL, wait_until


def build_decision_op(decision):
    return ["call", "record_step_decision_kandev", {"decision": decision, "reason": f"It is {decision}."}]


def create_review_workflow(server, *ops, names=("Codex", "Gemini")):
    profiles = [
        server.call_api("POST", "/agent-profiles", {"name": name, "command": server.agent_command}) for name in names
    ]
    participants = [{"role": "reviewer", "agent_profile_id": profile["id"]} for profile in profiles]
    step = build_review_step(*participants, rejection="all_decide", prompt=build_script(*ops))
    return server.create_workflow(WORK, step, DONE)


def test_reviewers_work_side_by_side_on_copies_that_are_discarded(project, shared_server, tmp_path):
    server = shared_server
    rendezvous = (
        f"touch {tmp_path}/$(basename $(dirname $PWD)); until [ $(ls {tmp_path} | wc -l) = 2 ]; do sleep .05; done"
    )
    ops = [["sh", f"cat a.txt; echo edited > a.txt; git commit -qam edit; {rendezvous}"], build_decision_op("approved")]
    task = project.start_task(build_commit_op("a.txt", "work"), SIGNAL, workflow=create_review_workflow(server, *ops))
    server.wait_for_state(task, "COMPLETED", timeout=90)
    assert (project.get_directory(task) / "a.txt").read_text().strip() == "work"
    reviews = project.list_runs(task, "review")
    assert [(run["status"], run["revision"]) for run in reviews] == [("done", server.get_task(task)["revision"])] * 2
    wait_until(
        lambda: not any(list(server.data_directory.glob(f"worktrees/{path.name}")) for path in tmp_path.iterdir())
    )


def test_a_new_revision_is_reviewed_again_with_its_uncommitted_work(project, shared_server):
    server = shared_server
    ops = [["if", "test -e b.txt", [build_decision_op("approved")], [["say", "No decision."]]]]
    workflow = create_review_workflow(server, *ops, names=["Codex"])
    task = project.start_task(build_commit_op("a.txt"), SIGNAL, workflow=workflow)
    wait_until(lambda: (server.get_task(task)["waiting_on"] or {}).get("needs_person"), timeout=90)
    assert "Codex ended its review without a decision" in server.get_task(task)["waiting_on"]["detail"]
    assert "ended your turn without a decision" in server.list_messages(task, "prompt")[-1]
    assert "waits for the decisions" in project.get_refusal(task)

    project.send_message(task, ["sh", "echo new > b.txt"], ["reply", {"stopReason": "max_tokens"}])
    server.wait_for_state(task, "COMPLETED", timeout=90)
    assert project.list_diff_paths(task) == ["a.txt", "b.txt"]


def test_a_vote_on_edited_files_is_refused_until_they_are_captured(project, shared_server):
    server = shared_server
    step = build_review_step({"role": "reviewer", "user_id": 1})  # The server's first user has the token.
    task = project.start_task(build_commit_op("a.txt"), SIGNAL, workflow=server.create_workflow(WORK, step, DONE))
    wait_until(lambda: (server.get_task(task)["waiting_on"] or {}).get("kind") == "decision", timeout=90)
    recorded_revision = project.wait_until_idle(task)["revision"]

    (project.get_directory(task) / "a.txt").write_text("edited")
    assert "your vote was not counted" in project.get_refusal(task, "reviews", decision="approved")
    wait_until(lambda: server.get_task(task)["revision"] != recorded_revision, timeout=90)
    revision = project.wait_until_idle(task)["revision"]
    server.call_api("POST", f"/tasks/{task}/reviews", {"decision": "approved", "expected_revision": revision})
    assert [row["revision"] for row in server.call_api("GET", f"/tasks/{task}/decisions")["decisions"]] == [revision]
