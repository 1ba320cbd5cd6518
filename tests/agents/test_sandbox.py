"""Each real agent works in the sandbox with the default settings."""

import shutil
from pathlib import Path

import psutil
import pytest

from tests.agents import agent_settings, sign_in
from tests.agents.driver import AGENT_PARAMS, AgentDriver
from tests.factories import run_git
from tests.support.server import SIGNAL, Server

# Each agent's own tool for writing a file, and its parameter for the path. Codex edits through its shell.
WRITE_TOOLS = {
    "claude": ("Write", "file_path"),
    "gemini": ("write_file", "file_path"),
    "opencode": ("write", "filePath"),
}


def build_write_op(agent, name):
    if agent.id == "codex":
        return ["sh", f"apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {name}\n+text\n*** End Patch\nEOF"]
    tool, path_parameter = WRITE_TOOLS[agent.id]
    return ["tool", tool, {path_parameter: name, "content": "text\n"}]


@pytest.mark.parametrize("agent", AGENT_PARAMS, indirect=True)
def test_default_mode_edits_and_commits_without_a_permission_request(agent):
    commit = "cp new.py /tmp/copy && cp /tmp/copy copy.py && git add . && git commit -qm 'From inside'"
    list_data = f"ls {agent.server.data_directory}"

    task = agent.create_task(build_write_op(agent, "new.py"), ["sh", commit], ["sh", list_data], SIGNAL)

    branch = agent.wait_for_completion(task)["repositories"][0]["branch"]
    log = run_git(agent.repository["local_path"], "log", "-1", "--format=%an: %s", "--name-only", branch)
    assert log.splitlines() == ["Test: From inside", "", "copy.py", "new.py"]
    assert agent.list_event_texts(task, "permission") == []
    data_listing = agent.model.requests[-1].results[2]
    assert ("worktrees" in data_listing, "kandev.sqlite3" in data_listing) == (True, False)


@pytest.mark.parametrize("agent", ["gemini"], indirect=True)
@pytest.mark.parametrize("is_sandboxed", [True, False])
def test_gemini_request_in_yolo_mode_is_granted_only_in_the_sandbox(agent, is_sandboxed):
    ops = [build_write_op(agent, "package.json"), ["sh", "npm test"]]

    task = agent.create_task(*ops, SIGNAL, mode="yolo", sandbox={"enabled": is_sandboxed})

    if is_sandboxed:
        agent.wait_for_completion(task)
        assert agent.has_file(task, "package.json")
    else:
        agent.wait_for_reason(task, "permission")


@pytest.fixture
def signed_in_agent(agent):
    if any(status.isup for name, status in psutil.net_if_stats().items() if name != "lo"):
        pytest.skip("With its default settings, an agent connects to its vendor. run.sh prevents that only as root.")
    agent.variables = sign_in.write_sign_in(agent.id, agent.home, agent.model.url)
    yield agent
    for names in (sign_in.SETTINGS_FILES, sign_in.CREDENTIAL_FILES):
        (agent.home / names[agent.id]).unlink()


@pytest.mark.timeout(240)
@pytest.mark.parametrize("agent", AGENT_PARAMS, indirect=True)
def test_file_sign_in_with_default_settings_requests_no_host_and_leaves_the_user_files_unchanged(signed_in_agent):
    agent = signed_in_agent
    settings_name = sign_in.SETTINGS_FILES[agent.id]
    user_files = [agent.home / settings_name, agent.home / sign_in.CREDENTIAL_FILES[agent.id]]
    original_contents = [path.read_bytes() for path in user_files]

    task = agent.create_task(["sh", f"echo >> ~/{settings_name} && touch rewritten"], ["say", "The word is quince."])
    agent.wait_for_runs(task)
    assert agent.list_event_texts(task, "permission") == []
    assert agent.has_file(task, "rewritten"), agent.server.format_task_history(task)
    agent.stop_task(task)
    agent.send_message(task, SIGNAL)

    agent.wait_for_completion(task)
    assert all(sign_in.TOKEN in request.credential for request in agent.model.requests)
    assert "The word is quince." in str(agent.model.requests[-1].body)
    assert agent.list_event_texts(task, "permission") == agent.list_event_texts(task, "host_refused") == []
    assert [path.read_bytes() for path in user_files] == original_contents


@pytest.mark.timeout(240)
def test_conversation_begun_without_the_sandbox_continues_in_it(agent):
    task = agent.create_task(["say", "The word is quince."], sandbox={"enabled": False})
    agent.wait_for_reason(task, "signal")
    agent.stop_task(task)
    agent.server.call_api("PATCH", f"/agent-profiles/{agent.profile_id}", {"sandbox": {"enabled": True}})

    agent.send_message(task, ["say", "The number is 4711."])
    agent.wait_for_runs(task)
    agent.stop_task(task)
    agent.send_message(task, ["sh", "echo $HOME"], SIGNAL)

    agent.wait_for_completion(task)
    last_request = agent.model.requests[-1]
    assert str(agent.server.data_directory) in last_request.results[0]
    assert "The number is 4711." in str(last_request.body)
    notices = agent.server.list_messages(task, "notice")
    if agent.id == "opencode":  # It keeps all of the user's conversations in one database.
        assert ["could not be resumed" in text for text in notices] == [True]
    else:
        assert ("The word is quince." in str(last_request.body), notices) == (True, [])


@pytest.fixture
def nvm_prefix(tmp_path):
    """Node.js and Gemini, the smallest agent, as `nvm install` and `npm install --global` lay them out."""
    prefix = tmp_path / "home/.nvm/versions/node/v26"
    package = "lib/node_modules/@google/gemini-cli"
    entry_point = Path(shutil.which("gemini")).resolve()
    shutil.copytree(entry_point.parent.parent, prefix / package)
    (prefix / "bin").mkdir()
    shutil.copy(shutil.which("node"), prefix / "bin")
    (prefix / "bin/gemini").symlink_to(Path("..", package, *entry_point.parts[-2:]))
    yield prefix
    shutil.rmtree(prefix)


def test_toolchain_in_the_home_directory_runs_and_the_rest_of_that_directory_is_hidden(tmp_path, nvm_prefix, model):
    environment = agent_settings.build_server_environment(tmp_path) | {"PATH": f"{nvm_prefix}/bin:/usr/bin:/bin"}
    (tmp_path / "home/private.txt").touch()

    with Server(tmp_path, **environment) as server, AgentDriver("gemini", server, model) as gemini:
        task = gemini.create_task(["sh", f"ls -A {gemini.home}"], ["sh", "node -p process.execPath"], SIGNAL)
        gemini.wait_for_completion(task)

    home_listing, node_path, _ = model.requests[-1].results
    assert f"{nvm_prefix}/bin/node" in node_path
    assert (".nvm" in home_listing, "private.txt" in home_listing) == (True, False)
