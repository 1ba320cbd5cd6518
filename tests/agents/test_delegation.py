import pytest

from tests.agents.mock_model import INPUT_TOKENS, OUTPUT_TOKENS, build_script
from tests.support.server import SIGNAL

NAMES = ("one", "two", "three")


def build_subtask_op(name):
    script = build_script(
        ["sh", f"echo {name} > {name}.txt && git add . && git commit -qm 'Add {name}'"],
        ["call", "step_complete_kandev", {"summary": f"Wrote {name}.txt."}],
    )
    return ["call", "create_task_kandev", {"title": name, "parent_id": "self", "prompt": f"Write a file. {script}"}]


@pytest.mark.quick
def test_claude_delegates_and_is_woken_once_with_the_child_branches_merged(claude):
    server = claude.server
    workflows = server.call_api("GET", f"/workspaces/{server.workspace}/workflows?page_size=500")["workflows"]
    [delegate] = [workflow for workflow in workflows if workflow["name"] == "Delegate"]
    split, verify = [*map(build_subtask_op, NAMES), SIGNAL], [["sh", "cat one.txt two.txt three.txt"], SIGNAL]

    parent = claude.create_task(["if", "# Step: Split", split, verify], workflow=delegate)

    completed_task = server.wait_for_state(parent, "COMPLETED", 100)
    _, wake_prompt = server.list_messages(parent, "prompt")
    assert all(f"Wrote {name}.txt." in wake_prompt for name in NAMES)
    last_request = claude.model.requests[-1]
    assert last_request.results[0].split() == list(NAMES)
    assert "# Step: Split" in str(last_request.body), (
        "The conversation must be resumed after the children evicted the parent."
    )
    tree = server.call_api("GET", f"/tasks/{parent}/usage")["tree"]
    assert tree["tasks"] == 4
    # Claude also counts the title requests that finish before a turn ends.
    title_count, remainder = divmod(tree["tokens"] - claude.model.token_count, INPUT_TOKENS + OUTPUT_TOKENS)
    assert (title_count in range(len(claude.model.side_requests) + 1), remainder) == (True, 0)
    assert tree["cost"] > completed_task["cost"] > 0
