from pathlib import Path

import psutil

from kandev.demo.scripted_agent import build_script
from tests.factories import AGENT_COMMAND, run_git
from tests.support.server import SIGNAL, wait_until


def build_subtask_op(workflow, *ops, title="Child", **arguments):
    """The op with which an agent creates a subtask whose script is `ops`."""
    defaults = {"title": title, "parent_id": "self", "workflow_id": workflow["id"], "prompt": build_script(*ops)}
    return ["call", "create_task_kandev", {**defaults, **arguments}]


def build_signal_op(summary, **arguments):
    return [*SIGNAL[:2], {"summary": summary, **arguments}]


def list_children(server, parent):
    return server.call_api("GET", f"/workspaces/{server.workspace}/tasks?parent_id={parent}&page_size=100")["tasks"]


def list_event_kinds(server, task):
    return [event["kind"] for event in server.list_history(task, "events")]


def list_run_statuses(server, task):
    return [run["status"] for run in server.list_history(task, "runs")]


def wait_for_runs(server, task):
    """Wait until every run of the task has ended, and return the runs."""

    def list_ended_runs():
        runs = server.list_history(task, "runs")
        return all(run["ended_at"] for run in runs) and runs

    return wait_until(list_ended_runs, explain=lambda: server.format_task_history(task))


def merge_task(server, task, **options):
    """Request a landing, and return its run once the task is idle."""
    run_id = server.call_api("POST", f"/tasks/{task}/merge", options)["id"]
    return next(run for run in wait_for_runs(server, task) if run["id"] == run_id)


def get_worktree_path(server, task):
    return Path(server.get_task(task)["repositories"][0]["worktree_path"])


def commit_files(directory, files):
    """Write `files`, commit them with every other change in `directory`, and return the commit."""
    for name, content in files.items():
        Path(directory, name).write_text(content)
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "-qm", "Change files")
    return run_git(directory, "rev-parse", "HEAD")


def wait_for_agent_message(server, task, text):
    wait_until(
        lambda: text in "".join(server.list_messages(task, "agent")), explain=lambda: server.format_task_history(task)
    )


def send_message(server, task, *ops, **fields):
    return server.call_api("POST", f"/tasks/{task}/messages", {"content": build_script(*ops), **fields})


def find_task_processes(task):
    """The live processes that were started for this task, at any depth."""
    processes = []
    for process in psutil.process_iter(["environ", "status"]):
        if (process.info["environ"] or {}).get("KANDEV_TASK_ID") == task and process.info["status"] != "zombie":
            processes.append(process)
    return processes


def create_profile(server, **fields):
    return server.call_api("POST", "/agent-profiles", {"name": "Special", "command": AGENT_COMMAND, **fields})["id"]
