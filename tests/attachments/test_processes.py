"""Attachments with a real server and agent processes, in the sandbox unless TEST_SANDBOX=0."""

import json
import re
import shutil
from base64 import b64encode
from pathlib import Path

import pytest
from django.test.client import MULTIPART_CONTENT

from tasks.models.attachment import MAX_ATTACHMENT_BYTES
from tests.attachments.helpers import build_image, download_files, upload_file, wait_for_echoes
from tests.factories import AGENT_COMMAND, DONE, WORK, run_git
from tests.landing.test_reviewers import build_decision_op, create_review_workflow
from tests.mcp_gateway.clients import connect_stdio
from tests.runner.helpers import create_profile, send_message
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.slow


def build_attach_op(path):
    return ["call", "attach_file_kandev", {"path": str(path)}]


def test_an_agent_gets_blocks_and_uncommitted_files_and_its_subtask_reads_them(shared_server):
    server, image = shared_server, build_image()
    profile = create_profile(server, command=[*AGENT_COMMAND, "--media"])
    uploads = [upload_file(server, "screen.png", image), upload_file(server, "build.log", b"quince failed")]
    workflow, repository = server.create_workflow(WORK, DONE), server.create_repository()
    task = server.create_task(workflow, ["echo"], repository=repository, attachments=uploads, agent_profile_id=profile)

    [[listing, image_block, text_block]] = wait_for_echoes(server, task, 1)
    assert image_block == {"type": "image", "mimeType": "image/png", "data": b64encode(image).decode()}
    assert text_block["resource"]["text"] == "quince failed"

    child = server.create_task(workflow, ["echo"], parent_id=task, agent_profile_id=server.profile)
    [[child_listing]] = wait_for_echoes(server, child, 1)
    for reader, text in ((child, child_listing["text"]), (task, listing["text"])):
        [path] = re.findall(r"^- (.*build\.log) ", text, re.MULTILINE)
        send_message(server, reader, ["sh", f"cp {path} {reader}.txt && git add --all --force"], SIGNAL)
        branch = server.wait_for_state(reader, "COMPLETED", 60)["repositories"][0]["branch"]
    names = run_git(repository["local_path"], "ls-tree", "-r", "--name-only", branch)
    assert "build.log" not in names and "screen.png" not in names
    assert run_git(repository["local_path"], "show", f"{branch}:{task}.txt") == "quince failed"
    assert run_git(repository["local_path"], "show", f"{branch}:{child}.txt") == "quince failed"


def test_a_reviewer_reads_the_tasks_file_and_attaches_its_own(shared_server):
    server, copy_op = shared_server, ["sh", "cat ../home/kandev-attachments/*spec.md > notes.md"]
    ops = (copy_op, build_attach_op("notes.md"), build_decision_op("approved"))
    workflow = create_review_workflow(server, *ops, names=["Reviewer"])
    task = server.create_task(workflow, SIGNAL, attachments=[upload_file(server, "spec.md", b"quince")])
    server.wait_for_state(task, "COMPLETED", 90)
    assert download_files(server, task) == {"spec.md": b"quince", "notes.md": b"quince"}


def test_an_agent_attaches_only_regular_files_that_it_can_write(shared_server, tmp_path):
    server, own_file = shared_server, Path(__file__)
    profile = create_profile(server, env_vars={"API_KEY": "attachment-secret-1"})
    script = f"echo key $API_KEY > a.txt; ln -s {own_file} link; ln -s {own_file.parent} directory; mkfifo pipe"
    refused_paths = ["link", f"directory/{own_file.name}", "pipe", "missing", ".", "large", own_file]
    refused_paths += [server.data_directory / "host", "../../host"]
    accepted_paths, expected_files = ["a.txt"], {"a.txt": b"key [masked:API_KEY]\n"}
    if server.uses_sandbox:
        script += f"; echo b > /tmp/b.txt; echo c > ~/c.txt; echo d > {tmp_path}/d.txt; ln -s {own_file} /tmp/link"
        accepted_paths += ["/tmp/b.txt", "~/c.txt", tmp_path / "d.txt"]
        refused_paths.append("/tmp/link")
        expected_files |= {"b.txt": b"b\n", "c.txt": b"c\n", "d.txt": b"d\n"}
    ops = map(build_attach_op, [*accepted_paths, *refused_paths])
    script += f"; dd if=/dev/null of=large bs=1 seek={MAX_ATTACHMENT_BYTES + 1}"
    task = server.create_task(
        server.create_workflow(WORK, DONE), ["sh", script], *ops, SIGNAL, agent_profile_id=profile
    )
    server.wait_for_state(task, "COMPLETED", 120)

    [session] = server.list_history(task, "sessions")
    messages = server.call_api("GET", f"/task-sessions/{session['id']}/messages")["messages"]
    results = [json.loads(row["data"]["output"]) for row in messages if row["content"] == "attach_file_kandev"]
    assert ["error" in result for result in results] == [False] * len(accepted_paths) + [True] * len(refused_paths)
    assert download_files(server, task) == expected_files, results
    assert server.list_messages(task, "attachment") == list(expected_files)


def test_an_attached_agent_reads_a_copy_and_attaches_from_its_directory(shared_server, tmp_path):
    server, directory = shared_server, tmp_path / "checkout"
    directory.mkdir()
    (directory / "report.md").write_text("passed")
    (tmp_path / "outside.md").write_text("private")
    uploads = [upload_file(server, "build.log", b"failed")]
    task = server.create_task(server.create_workflow(WORK, DONE), start_agent=False, attachments=uploads)
    with connect_stdio(server, "--mode", "task", "--task", task, cwd=directory, era="legacy") as agent:
        [prompt] = agent.call_tool("attach_file", path="report.md")["prompts"]
        copy = Path(re.search(r"^- (.*build\.log) ", prompt, re.MULTILINE)[1])
        assert copy.read_text() == "failed"
        assert "outside the directories" in agent.call_tool("attach_file", path="../outside.md")["error"]
    wait_until(lambda: not copy.exists())
    assert download_files(server, task) == {"build.log": b"failed", "report.md": b"passed"}


def test_an_upload_is_refused_before_its_body_is_sent(shared_server):
    for token, byte_count, expected_status in ((shared_server.token, 2**30, 413), ("unknown", 2**20, 401)):
        with shared_server.open_connection() as connection:
            headers = {"Authorization": f"Bearer {token}", "Content-Type": MULTIPART_CONTENT}
            connection.request("POST", "/api/v1/attachments", None, {**headers, "Content-Length": str(byte_count)})
            assert connection.getresponse().status == expected_status


def test_a_chunked_upload_is_refused_at_the_limit(shared_server):
    headers = {"Authorization": f"Bearer {shared_server.token}", "Content-Type": MULTIPART_CONTENT}
    with shared_server.open_connection() as connection:
        connection.request("POST", "/api/v1/attachments", (bytes(2**20) for _ in range(101)), headers)
        assert connection.getresponse().status == 413


@pytest.mark.database_independent
def test_a_restored_backup_has_a_file_over_the_limit_of_other_requests(server, tmp_path):
    content = bytes(range(256)) * 2**12 * 9
    task = server.create_task(server.create_workflow({}), attachments=[upload_file(server, "dump.bin", content)])
    server.run_command("backup", str(tmp_path / "backup"))
    server.stop()
    shutil.rmtree(server.data_directory)
    (tmp_path / "backup").rename(server.data_directory)
    server.start()
    assert download_files(server, task) == {"dump.bin": content}
