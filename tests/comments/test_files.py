"""Comments on files, with real git and a scripted agent."""

import pytest

from tests.factories import DONE
from tests.landing.project import APPROVED_WORK, Project, build_commit_op
from tests.landing.test_reviewers import build_decision_op, create_review_workflow
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.slow


def list_positions(server, task):
    comments = server.call_api("GET", f"/tasks/{task}/comments")["comments"]
    return {row["body"]: (row["path"], row["line"], row["line_end"], row["outdated"]) for row in comments}


def test_comments_reach_the_agent_with_their_code_and_follow_edits_and_renames(shared_server):
    project = Project(shared_server, {"old.py": "".join(f"old {number}\n" for number in range(1, 21))})
    task = project.run_task(["sh", "seq -f 'new %g' 9 > added.py; sed -i 5d old.py"])
    comments = [
        {"body": "range", "path": "added.py", "line": 2, "line_end": 3},
        {"body": "changed", "path": "old.py", "line": 1},
        {"body": "moved", "path": "old.py", "line": 10},
        {"body": "deleted line", "path": "old.py", "side": "old", "line": 5},
        {"body": "file", "path": "old.py"},
    ]
    for path, line in (("missing.py", 1), ("../old.py", 1), ("added.py", 10)):
        assert project.request_action(task, "comments", body="A.", path=path, line=line)[0] == 400
    command = "mv added.py b.py; mv old.py c.py; sed -i '1i top' b.py c.py; sed -i 's/^old 1$/first/' c.py"
    script = f'<<S [["sh", "{command}"], ["call", "step_complete_kandev", {{"summary": "Done."}}]] S>>'
    revision = shared_server.get_task(task)["revision"]

    project.run_action(
        task, "reviews", decision="changes_requested", body=script, comments=comments, expected_revision=revision
    )

    prompt = project.list_prompts(task)[-1]
    assert "added.py, lines 2-3\nCode:\n> new 2\n> new 3\n" in prompt
    assert "old.py, line 5 of the version before your change\nCode:\n> old 5\n" in prompt
    assert list_positions(shared_server, task) == {
        "range": ("b.py", 3, 4, False),
        "changed": ("c.py", 1, 1, True),
        "moved": ("c.py", 11, 11, False),
        "deleted line": ("c.py", 5, 5, False),
        "file": ("c.py", None, None, False),
    }
    assert "have changed" in project.get_refusal(task, "reviews", decision="approved", expected_revision=revision)
    # A comment on the earlier revision has that revision's line.
    project.run_action(task, "comments", body="late", path="added.py", line=9, expected_revision=revision)
    (project.get_directory(task) / "b.py").write_text("new 8\nnew 9\n")
    assert list_positions(shared_server, task)["late"] == ("b.py", 2, 2, False)


def test_an_approval_of_edited_files_has_them_checked_again_and_keeps_the_drafts(shared_server):
    project = Project(shared_server)
    task = project.run_task(build_commit_op("a"), workflow=shared_server.create_workflow(APPROVED_WORK, DONE))
    project.run_action(task, "comments", body="Draft.", path="a", line=1, draft=True)
    (project.get_directory(task) / "b").write_text("unseen\n")
    assert "asks again" in project.get_refusal(task, "reviews", decision="approved")
    revision = project.wait_until_idle(task)["revision"]
    assert shared_server.call_api("GET", f"/tasks/{task}/comments")["comments"][0]["draft"]
    assert project.run_action(task, "reviews", decision="approved", expected_revision=revision)["state"] == "COMPLETED"


def test_a_finding_names_its_repository_or_has_it_in_its_path(shared_server):
    first, second = (shared_server.create_repository({"a": f"{text}\n"}) for text in ("first", "second"))
    findings = [{"file": "a", "line": 1, "repo": first["name"], "title": "A"}]
    publish = ["call", "publish_review_findings_kandev", {"findings": findings}]
    project, repositories = Project(shared_server), [{"repository_id": row["id"]} for row in (first, second)]
    task = shared_server.create_task(project.workflow, publish, SIGNAL, repositories=repositories)
    checkouts = {row["repository_id"]: row for row in project.wait_until_idle(task)["repositories"]}
    subdirectory = checkouts[second["id"]]["worktree_path"].rpartition("/")[2]
    project.run_action(task, "comments", body="B.", path=f"{subdirectory}/a", line=1)
    assert project.request_action(task, "comments", body="C.", path="a", line=1)[0] == 400
    comments = shared_server.call_api("GET", f"/tasks/{task}/comments")["comments"]
    assert [(row["repository_id"], row["path"], row["code"]) for row in comments] == [
        (first["id"], "a", "first"),
        (second["id"], "a", "second"),
    ]


def test_a_reviewers_findings_reach_the_author_with_their_code(shared_server):
    findings = [{"file": "a", "line": 1, "severity": "blocker", "title": "Wrong word"}]
    ops = (["call", "publish_review_findings_kandev", {"findings": findings}], build_decision_op("rejected"))
    project, workflow = Project(shared_server), create_review_workflow(shared_server, *ops, names=["Critic"])
    task = project.start_task(["if", "test -e a", [], [build_commit_op("a", "work"), SIGNAL]], workflow=workflow)
    expected_text = "severity blocker, on a, line 1\nCode:\n> work\nCritic (agent) wrote:\n> Wrong word"
    wait_until(lambda: any(expected_text in prompt for prompt in project.list_prompts(task)), timeout=90)
