"""Real agents as the author and the reviewers of one task."""

import pytest

from tests.agents import agent_settings
from tests.agents.driver import AgentDriver
from tests.agents.mock_model import build_script
from tests.factories import DONE, WORK
from tests.lifecycle.test_quorum import build_review_step
from tests.support.server import SIGNAL, Server

FINDING = {"file": "a.py", "line": 1, "severity": "major", "category": "bug", "title": "Off by one", "body": "Use 2."}


def build_decision_op(decision, reason):
    return ["call", "record_step_decision_kandev", {"decision": decision, "reason": reason}]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("reviewer_ids", [("codex", "gemini"), ("claude", "opencode")], ids="-".join)
def test_two_agents_review_what_claude_wrote_until_both_approve(model, tmp_path, reviewer_ids):
    review_ops = [
        ["sh", "cat a.py && echo edited > a.py"],
        ["call", "publish_review_findings_kandev", {"findings": [FINDING]}],
        build_decision_op("changes_requested", "The value is wrong."),
    ]
    script = build_script(["if", "The value is wrong.", [build_decision_op("approved", "Fixed.")], review_ops])
    fix_op, first_op = (["sh", f"echo 'x = {value}' > a.py && git add . && git commit -qm Set"] for value in (2, 1))
    with (
        Server(tmp_path, **agent_settings.build_server_environment(tmp_path)) as server,
        AgentDriver("claude", server, model) as author,
    ):
        participants = []
        for agent_id in reviewer_ids:
            variables = agent_settings.configure_agent(agent_id, author.home, model.url)
            body = {"name": f"{agent_id} reviewer", "agent_id": agent_id, "env_vars": variables, "sandbox": {}}
            profile = server.call_api("POST", "/agent-profiles", body)
            participants.append({"role": "reviewer", "agent_profile_id": profile["id"]})
        step = build_review_step(*participants, rejection="all_decide", prompt=script)
        task = author.create_task(["if", "Off by one", [fix_op], [first_op]], SIGNAL, steps=(WORK, step, DONE))

        server.wait_for_state(task, "COMPLETED", 500)

        decisions = server.list_history(task, "decisions")
        assert [row["decision"] for row in decisions] == ["changes_requested"] * 2 + ["approved"] * 2
        comments = server.call_api("GET", f"/tasks/{task}/comments")["comments"]
        assert sorted(row["author_name"] for row in comments) == [f"{name} reviewer" for name in reviewer_ids]
        assert "+x = 2" in server.call_api("GET", f"/tasks/{task}/diff")["patch"]
        first, second, *_ = (run for run in server.list_history(task, "runs") if run["kind"] == "review")
        assert max(first["started_at"], second["started_at"]) < min(first["ended_at"], second["ended_at"])
