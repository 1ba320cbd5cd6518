"""The scripted agent, with its ops chosen from the prompt, so that it also handles rework in a new process.

A prompt that contains `plan-N` executes the file `plan-N.json` in $MODEL_RECORDS, once. Any other prompt is rework.
"""

import json
import os
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "kandev/demo"))

import scripted_agent

RECORDS = Path(os.environ["MODEL_RECORDS"])
FUNCTIONS_PATH = Path(__file__).parent / "scripts/agent.sh"
SIGNAL = ["call", "step_complete_kandev", {"summary": "Done."}]


def build_shell_op(commands):
    """The output goes to agent.log. A failure also goes to agent-errors.log, which fails the history."""
    branch = (RECORDS / f"{os.environ['KANDEV_TASK_ID']}.branch").read_text()
    script = "\n".join([f"TASK_BRANCH={branch}", f". '{FUNCTIONS_PATH}'", "set -x", *commands, "set +x", "record_turn"])
    report_error = f'[ $? = 0 ] || echo {branch} >>"$MODEL_RECORDS/agent-errors.log"'
    return ["sh", f'(\n{script}\n) >>"$MODEL_RECORDS/agent.log" 2>&1\n{report_error}']


def list_rework_commands(prompt):
    commands = ["repair_checkout"]
    git_commands = dict.fromkeys(re.findall(r"`(git (?:merge|rebase) [^`]+)`", prompt))
    commands += [f"integrate_commits {command}" for command in git_commands]
    if "MODEL_CHECK_FAILED" in prompt:
        commands.append("rm -f broken-* exclusive-*")
    if match := re.search(r"squash the commits since (\w+)", prompt):
        commands.append(f"squash_commits {match[1]}")
    return commands


def choose_ops(prompt):
    task_id = os.environ["KANDEV_TASK_ID"]
    branch_path, last_plan_path = RECORDS / f"{task_id}.branch", RECORDS / f"{task_id}.json"
    if not branch_path.exists():
        branch_path.write_text(re.search(r"kandev/[\w-]+-[0-9a-f]{12}", prompt)[0])
    plan_names = re.findall(r"plan-\d+", prompt)
    for name in plan_names:
        if (path := RECORDS / f"{name}.json").exists():
            plan = json.loads(path.rename(last_plan_path).read_text())
            return [build_shell_op(plan["commands"]), *plan["calls"], *[SIGNAL] * plan["sends_signal"]]
    plan = json.loads(last_plan_path.read_text())
    if plan["name"] in plan_names:  # The turn is repeated after a crash.
        return [build_shell_op([]), *[SIGNAL] * plan["sends_signal"]]
    return [build_shell_op(list_rework_commands(prompt) if plan["repairs_checkout"] else []), SIGNAL]


class ModelAgent(scripted_agent.Agent):
    def run_turn(self, request):
        self.next_ops = choose_ops("\n".join(block["text"] for block in request["params"]["prompt"]))
        super().run_turn(request)


if __name__ == "__main__":
    ModelAgent().serve_stdio()
