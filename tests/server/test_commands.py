import os
import shutil
import subprocess
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.utils import timezone

from kandev.server.health import SERVICES_ENVIRON_KEY
from kandev.server.services import Services
from tasks.models import Message, Task, TaskEvent
from tests.factories import DONE, WORK, TaskFactory, create_workflow
from tests.support.fake_runner import claim_next_turn
from tests.support.server import SIGNAL


@pytest.mark.slow
def test_a_backup_taken_while_serving_restores_into_an_empty_data_directory(server, tmp_path):
    commit_or_signal_op = [
        "if",
        "test -f draft",
        [SIGNAL],
        [["sh", "touch draft && git add . && git -c user.name=a -c user.email=a commit -m a"]],
    ]
    task = server.create_task(
        server.create_workflow(WORK, DONE), commit_or_signal_op, repository=server.create_repository()
    )
    server.wait_for_reason(task, "signal")
    server.run_command("backup", str(tmp_path / "backup"))
    task_after_backup = server.create_task(server.create_workflow({}))
    server.stop()
    shutil.rmtree(server.data_directory)

    server.environment["KANDEV_DATA_DIR"] = str(tmp_path / "backup")
    if url := server.environment.get("DATABASE_URL"):
        restore_command = [
            "pg_restore",
            "--clean",
            "--no-owner",
            f"--dbname={url}",
            tmp_path / "backup" / "kandev.dump",
        ]
        subprocess.run(restore_command, check=True, env=os.environ)
    server.start()
    assert server.request("GET", f"/api/v1/tasks/{task_after_backup}")[0] == 404
    server.call_api("POST", f"/tasks/{task}/start")
    server.wait_for_state(task, "COMPLETED")


def test_logs_contain_task_and_run_ids(shared_server):
    server = shared_server
    server.wait_for_state(task := server.create_task(server.create_workflow(WORK, DONE), SIGNAL), "COMPLETED")
    assert f"task={task} run={server.list_history(task, 'runs')[0]['id']}" in server.read_log()
    assert server.request("GET", "/health")[1]["status"] == "ok"


def test_health_reports_the_services_of_the_running_application(shared_server):
    report = shared_server.request("GET", "/health")[1]
    assert (report["consumer"], report["runner"], report["database"]) == ("ok", "ok", "ok")


def test_health_reports_a_dead_job_worker_or_runner_and_the_queue_depth(run_commit_hooks, client):
    TaskFactory(workflow=create_workflow(WORK))
    alive, dead = (SimpleNamespace(last_iteration_time=time.monotonic() - age) for age in (0, 3600))
    for job_worker, runner, expected_code, expected_status in [
        (alive, alive, 200, "ok"),
        (alive, None, 200, "degraded"),
        (dead, alive, 503, "failing"),
        (alive, dead, 503, "failing"),
    ]:
        response = client.get("/health", **{SERVICES_ENVIRON_KEY: Services(job_worker, runner)})
        assert (response.status_code, response.json()["status"]) == (expected_code, expected_status)
    assert response.json()["runs"]["depth"] == 1


def test_prune_deletes_only_the_history_of_tasks_that_ended_before_the_cutoff(run_commit_hooks):
    workflow = create_workflow(WORK, DONE)
    ended_task, open_task = TaskFactory(workflow=workflow), TaskFactory(workflow=workflow)
    claim_next_turn(ended_task).finish()
    claim_next_turn(open_task).end()
    before_cutoff = timezone.now() - timedelta(days=100)
    Task.objects.update(updated_at=before_cutoff)
    for model in (Message, TaskEvent):
        model.objects.update(created_at=before_cutoff)
    call_command("prune")
    assert {row.task_id for model in (Message, TaskEvent) for row in model.objects.all()} == {open_task.id}
    assert Task.objects.count() == 2
