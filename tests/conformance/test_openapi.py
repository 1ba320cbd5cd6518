"""The REST API under external clients: Schemathesis with the OpenAPI schema, and the curl examples in the docs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kandev.demo.scripted_agent import build_script
from tests.factories import DONE, WORK
from tests.support.server import Server

REST_DOCS = Path(__file__).parents[2] / "docs" / "rest.md"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def create_rows(server):
    """Map each path prefix to a new row id. With random ids, nearly every response would be a 404."""
    workflow, repository = server.create_workflow(WORK, {}, DONE), server.create_repository()
    ask_operation = ["call", "ask_user_question_kandev", {"questions": [{"prompt": "Which?"}]}]
    task = server.create_task(workflow, description=build_script(ask_operation), repository=repository)
    question = server.wait_for_reason(task, "answer")["question_id"]
    return {
        "workspaces": server.workspace,
        "repositories": repository["id"],
        "code-hosts": server.call_api("POST", "/code-hosts", {"kind": "github", "url": server.url})["id"],
        "agent-profiles": server.profile,
        "workflows": workflow["id"],
        "workflow": workflow["steps"][1]["id"],
        "tasks": task,
        "task-sessions": server.list_history(task, "sessions")[0]["id"],
        "questions": question,
        "comments": server.call_api("POST", f"/tasks/{task}/comments", {"body": "A comment."})["id"],
    }


@pytest.mark.timeout(1800)
def test_schemathesis_finds_no_500_and_no_schema_violation(tmp_path):
    with Server(tmp_path) as server:
        row_ids = create_rows(server)
        # Schemathesis writes generated text into profile commands and setup scripts, which must not run.
        server.stop()
        server.arguments = ("--no-agents",)
        server.start()
        (tmp_path / "schemathesis.toml").write_text(
            "".join(
                f'[[operations]]\ninclude-path-regex = "^/api/v1/{path}/"\nparameters = {{ "path.id" = "{row_id}" }}\n'
                for path, row_id in row_ids.items()
            )
        )
        (tmp_path / "openapi.json").write_text(json.dumps(server.call_api("GET", "/openapi.json")))
        base_command = [str(Path(sys.executable).with_name("schemathesis")), "run", "openapi.json", "--url", server.url]
        base_command += ["--request-timeout", "60"]
        base_command += ["--header", f"Authorization: Bearer {server.token}", "--checks", CHECKS, "--no-color"]
        base_command += ["--seed", "1", "--max-examples", "15", "--generation-database", "none"]
        base_command += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
        # The event stream never ends. DELETE runs last, so that other methods have rows, and it skips the token.
        for selection in (
            ["--exclude-path", "/api/v1/events", "--exclude-method", "DELETE"],
            ["--include-method", "DELETE", "--exclude-path", "/api/v1/tokens/{id}"],
        ):
            run = subprocess.run([*base_command, *selection], cwd=tmp_path, capture_output=True, text=True)
            print(run.stdout)
            assert run.returncode == 0, run.stdout + run.stderr + server.read_log()
        assert "Traceback" not in server.read_log()


def test_the_documented_curl_examples_print_the_documented_output(shared_server):
    commands = "".join(re.findall(r"```sh\n(.*?)```", REST_DOCS.read_text(), re.DOTALL))
    environment = {"PATH": shared_server.environment["PATH"], "URL": shared_server.url, "TOKEN": shared_server.token}
    output = subprocess.check_output(["sh", "-eu", "-c", commands], env=environment, text=True)
    expected = re.findall(r"^# (.*)", commands, re.MULTILINE)
    assert expected
    assert output.splitlines() == expected
