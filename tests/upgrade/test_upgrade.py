"""A data directory and database that the previous release left at a crash keep working with this checkout.

The tests share one upgraded server. Each drives its own tasks, so they can run in any order.
"""

import pytest

from kandev.demo.scripted_agent import build_script
from tests.factories import run_git
from tests.runner.helpers import list_event_kinds, list_run_statuses, send_message
from tests.support.server import SIGNAL, wait_until
from tests.upgrade.dataset import Dataset
from tests.upgrade.previous_release import UpgradableServer, wait_for_conversion

pytestmark = pytest.mark.timeout(600)  # The first run installs the previous release.

# The tasks that the restart must not change, with their `waiting_on.kind`.
IDLE_TASKS = {
    "not started": "start",
    "no signal": "signal",
    "question": "answer",
    "completed": None,
    "parked message": "parked_messages",
    "approval": "approval",
    "slot holder": "signal",
    "slot waiter": "slot",
    "predecessor": "signal",
    "dependent": "predecessor",
    "base branch": "start",
    "visits brake": "brake",
    "budget root": "brake",
    "budget child 1": "brake",
    "budget child 2": "brake",
    "worktree parent": "children",
    "idle child": "signal",
}
CONVERTED_TASKS = ("predecessor", "worktree parent", "idle child")  # The idle tasks that have a worktree.
INTERRUPTED_TASKS = ("running turn", "running child")
RECOVERED_TASKS = (*INTERRUPTED_TASKS, "stored signal", "job parent", "job child")


def list_prompt_statuses(server, task):
    return [run["status"] for run in server.list_history(task, "runs") if run["kind"] == "prompt"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    environment = {"KANDEV_CRASH_AT": "before_job", "KANDEV_MAX_AGENTS": "32"}
    with UpgradableServer(tmp_path_factory.mktemp("upgrade"), **environment) as server:
        dataset = Dataset(server)
        dataset.create_and_crash()
        server.start_current_release()
        for title in INTERRUPTED_TASKS:
            wait_until(
                lambda title=title: "running" in list_prompt_statuses(server, dataset.task_ids[title])[1:],
                explain=lambda title=title: server.format_task_history(dataset.task_ids[title]),
            )
        for title in CONVERTED_TASKS:
            wait_for_conversion(server, dataset.task_ids[title])
        dataset.upgraded_configuration_snapshot = dataset.snapshot_configuration()
        dataset.upgraded_task_snapshots = {title: dataset.snapshot_task(title) for title in dataset.task_ids}
        yield dataset


@pytest.fixture
def server(dataset):
    """Fails the test if the upgraded server has logged a warning or an error, such as for an undecodable job."""
    yield dataset.server
    dataset.server.assert_no_logged_errors()


@pytest.fixture
def task_ids(dataset):
    return dataset.task_ids


def list_branch_files(dataset, title):
    """Wait until the task is completed and its worktree is committed, then list the files on its branch."""
    server, task_id = dataset.server, dataset.task_ids[title]
    server.wait_for_state(task_id, "COMPLETED")
    wait_until(
        lambda: "saved" in list_event_kinds(server, task_id), explain=lambda: server.format_task_history(task_id)
    )
    branch = server.call_api("GET", f"/tasks/{task_id}/diff")["branch"]
    return run_git(dataset.repository["local_path"], "ls-tree", "--name-only", branch).split()


def drop_new_fields(value, previous_value):
    """A release may add fields to a response. Remove those that `previous_value` lacks, at any depth."""
    if isinstance(value, dict) and isinstance(previous_value, dict):
        return {key: drop_new_fields(item, previous_value[key]) for key, item in value.items() if key in previous_value}
    if isinstance(value, list) and isinstance(previous_value, list) and len(value) == len(previous_value):
        return list(map(drop_new_fields, value, previous_value, strict=True))
    return value


def get_expected_task(dataset, title):
    """For a task that has had a run since the upgrade. An empty `base_branch` has become the resolved base."""
    task, upgraded_snapshots = dataset.task_snapshots[title]["task"], dataset.upgraded_task_snapshots
    parent_branch = upgraded_snapshots["worktree parent"]["task"]["repositories"][0]["branch"]
    base_branch = parent_branch if task["parent_id"] else "main"
    return {
        **task,
        "repositories": [{**repository, "base_branch": base_branch} for repository in task["repositories"]],
        "updated_at": upgraded_snapshots[title]["task"]["updated_at"],
    }


def test_configuration_is_unchanged(dataset):
    expected_snapshot = dataset.configuration_snapshot
    assert drop_new_fields(dataset.upgraded_configuration_snapshot, expected_snapshot) == expected_snapshot


def test_task_list_is_unchanged(server, task_ids):
    tasks = server.call_api("GET", f"/workspaces/{server.workspace}/tasks")["tasks"]
    assert {task["title"]: task["id"] for task in tasks} == task_ids
    assert task_ids.keys() == {*IDLE_TASKS, *RECOVERED_TASKS}


@pytest.mark.parametrize(("title", "expected_kind"), IDLE_TASKS.items())
def test_idle_task_and_its_history_are_unchanged(dataset, title, expected_kind):
    snapshot, expected_snapshot = dataset.upgraded_task_snapshots[title], dataset.task_snapshots[title]
    if title in CONVERTED_TASKS:
        *previous_runs, conversion_run = snapshot["runs"]
        assert (conversion_run["kind"], conversion_run["status"]) == ("setup", "done")
        snapshot = {**snapshot, "runs": previous_runs}
        expected_snapshot = {**expected_snapshot, "task": get_expected_task(dataset, title)}
    assert drop_new_fields(snapshot, expected_snapshot) == expected_snapshot
    assert (snapshot["task"]["waiting_on"] or {}).get("kind") == expected_kind


@pytest.mark.parametrize("title", RECOVERED_TASKS)
def test_recovered_task_keeps_its_history(dataset, title):
    for resource in ("events", "prompts"):
        expected_rows = dataset.task_snapshots[title][resource]
        assert dataset.upgraded_task_snapshots[title][resource][: len(expected_rows)] == expected_rows


@pytest.mark.parametrize("title", INTERRUPTED_TASKS)
def test_interrupted_task_is_running_on_the_same_visit(dataset, title):
    task, expected_task = dataset.upgraded_task_snapshots[title]["task"], get_expected_task(dataset, title)
    assert drop_new_fields(task, expected_task) == expected_task
    assert task["waiting_on"]["kind"] == "agent"


def test_queued_job_wakes_parent_exactly_once(dataset, server, task_ids):
    assert dataset.queued_job_count == 1
    parent = task_ids["job parent"]
    server.wait_for_state(parent, "COMPLETED")
    assert list_event_kinds(server, parent).count("children_completed") == 1
    [_, wake_prompt] = server.list_messages(parent, "prompt")
    assert "job child" in wake_prompt
    wait_until(lambda: server.request("GET", "/health")[1]["jobs"]["depth"] == 0)


def test_interrupted_turn_is_retried_and_queued_message_is_delivered_once(dataset, server, task_ids):
    task = task_ids["running turn"]
    assert [run["status"] for run in dataset.task_snapshots["running turn"]["runs"]] == ["running", "queued"]
    dataset.release_turn("running turn")
    assert server.wait_for_state(task, "COMPLETED")["summary"] == "Queued before the upgrade."
    assert sorted(list_run_statuses(server, task)) == ["done", "done", "interrupted"]
    assert sum("Queued before the upgrade" in prompt for prompt in server.list_messages(task, "prompt")) == 1


def test_stored_signal_completes_step_without_another_prompt(dataset, server, task_ids):
    [metadata] = dataset.task_snapshots["stored signal"]["session_metadata"]
    assert metadata["pending_step_completion_signal"]
    assert server.wait_for_state(task_ids["stored signal"], "COMPLETED")["summary"] == "Signalled before the upgrade."
    assert len(server.list_messages(task_ids["stored signal"], "prompt")) == 1


def test_uncommitted_files_of_children_are_merged_into_parent(dataset, server, task_ids):
    send_message(server, task_ids["idle child"], SIGNAL)
    dataset.release_turn("running child")
    assert list_branch_files(dataset, "worktree parent") == ["README", "idle", "parent", "running"]
    event_kinds = list_event_kinds(server, task_ids["worktree parent"])
    assert (event_kinds.count("children_completed"), event_kinds.count("merged")) == (1, 2)


def test_approval_applies_pending_move_with_its_handoff(server, task_ids):
    server.call_api("POST", f"/tasks/{task_ids['approval']}/approve")
    server.wait_for_state(task_ids["approval"], "COMPLETED")
    [_, second_prompt] = server.list_messages(task_ids["approval"], "prompt")
    assert "Use the plan." in second_prompt


def test_released_wip_slot_admits_waiting_task(server, task_ids):
    send_message(server, task_ids["slot holder"], SIGNAL)
    server.wait_for_state(task_ids["slot waiter"], "COMPLETED")
    assert list_event_kinds(server, task_ids["slot waiter"]).count("admitted") == 1


def test_dependent_starts_with_files_of_completed_predecessor(dataset, server, task_ids):
    send_message(server, task_ids["predecessor"], SIGNAL)
    assert list_branch_files(dataset, "dependent") == ["README", "input", "output"]


def test_answer_to_open_question_is_delivered_once(server, task_ids):
    task = task_ids["question"]
    question_id = server.wait_for_reason(task, "answer")["question_id"]
    answers = [{"question_id": "color", "custom_text": build_script(SIGNAL)}]
    server.call_api("POST", f"/questions/{question_id}/answer", {"answers": answers})
    server.wait_for_state(task, "COMPLETED")
    assert len(server.list_messages(task, "prompt")) == 2


def test_worktree_is_created_from_stored_base_branch(dataset, server, task_ids):
    server.call_api("POST", f"/tasks/{task_ids['base branch']}/start")
    assert list_branch_files(dataset, "base branch") == ["README", "fix", "release-notes"]


def test_releasing_visits_brake_resets_visit_count(server, task_ids):
    task = task_ids["visits brake"]
    previous_visit = server.get_task(task)["visit"]
    server.call_api("POST", f"/tasks/{task}/start")
    wait_until(
        lambda: list_event_kinds(server, task).count("brake") == 2, explain=lambda: server.format_task_history(task)
    )
    assert server.get_task(task)["visit"] == previous_visit + 4  # Two more loops through both steps.
    server.call_api("PATCH", f"/tasks/{task}", {"state": "COMPLETED"})
    assert server.get_task(task)["waiting_on"] is None


def test_releasing_budget_brake_on_one_task_releases_its_tree(server, task_ids):
    server.call_api("POST", f"/tasks/{task_ids['budget child 1']}/start")
    for title in ("budget child 1", "budget child 2", "budget root"):
        server.wait_for_state(task_ids[title], "COMPLETED")
        event_kinds = list_event_kinds(server, task_ids[title])
        assert (event_kinds.count("brake"), event_kinds.count("released")) == (1, 1)


def test_parked_message_is_sent_with_next_message(server, task_ids):
    send_message(server, task := task_ids["parked message"], SIGNAL)
    server.wait_for_state(task, "COMPLETED")
    assert "parked before the upgrade" in server.list_messages(task, "prompt")[1]


@pytest.mark.parametrize("title", ["not started", "no signal"])
def test_idle_task_completes_after_message(server, task_ids, title):
    send_message(server, task_ids[title], SIGNAL)
    server.wait_for_state(task_ids[title], "COMPLETED")
    assert len(server.list_history(task_ids[title], "sessions")) == 1


def test_upgrade_writes_a_backup_first_and_encrypts_the_variables(server):
    [backup] = (server.data_directory / "backups").iterdir()
    assert list(backup.glob("kandev.*")) and list(backup.glob("worktrees/*/.git"))
    databases = (*server.data_directory.glob("kandev.sqlite3*"), *backup.glob("kandev.*"))
    assert not any(b"sk-old-value" in path.read_bytes() for path in databases)
    assert [path.suffix for path in backup.glob("kandev.*")] == [".encrypted"]
    server.run_command("decrypt_backup", backup)
    [database] = backup.glob("kandev.*")
    assert database.read_bytes().startswith(b"PGDMP" if database.suffix == ".dump" else b"SQLite format 3")
    statement = "print(AgentProfile.objects.get(name='Preset').env_vars)"
    assert "{'API_KEY': 'sk-old-value'}" in server.run_command("shell", "--command", statement)
