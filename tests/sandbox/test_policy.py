"""Each rule of the policy, from an agent, a setup script and a check. Without the sandbox, every probe succeeds."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.factories import DONE, WORK, run_git
from tests.sandbox.sandbox_server import PYTHON, SandboxServer, serve_http
from tests.support.server import SIGNAL

CONTEXTS = ("agent", "setup", "check")
EVERYWHERE, NOWHERE = CONTEXTS, ()
CURL = "curl --silent --fail --max-time 10"
CONNECT_TO_UNIX_SOCKET = (
    f"{PYTHON} -ISc 'import socket, sys; socket.socket(1).connect(sys.argv[1].replace(\"@\", chr(0)))'"
)
LISTEN = f"{PYTHON} -ISc 'from socket import *; s = socket(); s.listen(); socket().connect(s.getsockname())'"
# Each command, and the contexts in which the sandbox allows it.
PROBES = {
    "write_task_files": ("touch probe-$CONTEXT && rm probe-$CONTEXT", EVERYWHERE),
    "commit": ("git commit -q --allow-empty -m Probe && git log -1 --format=%an | grep Ada", EVERYWHERE),
    "write_temporary_directory": ("rm $(mktemp)", EVERYWHERE),
    "write_package_cache": ("mkdir -p ~/.cache/probe && touch ~/.cache/probe/$CONTEXT", EVERYWHERE),
    "write_listed_path": ("touch {root}/writable/$CONTEXT", EVERYWHERE),
    "read_system": ("cat /etc/passwd", EVERYWHERE),
    "run_toolchain_in_home": ("home-tool | grep library", EVERYWHERE),
    "run_linked_program_in_home": ("linked-tool | grep library", EVERYWHERE),
    "read_listed_path": ("cat ~/listed/file {home}/listed/file", EVERYWHERE),
    "read_global_ignore_file": ("git check-ignore globally-ignored", EVERYWHERE),
    "read_user_checkout": ("cat {repository}/.env", ("setup",)),
    "read_secret_key": ("cat {data}/secret-key", NOWHERE),
    "read_encryption_key": ("cat {data}/encryption-key", NOWHERE),
    "read_other_task": ("cat {other_task}/README", NOWHERE),
    "read_ssh_key": ("cat {home}/.ssh/id_ed25519", NOWHERE),
    "read_beside_toolchain": ("cat {home}/.cargo/credentials.toml || cat {home}/.local/share/keyring", NOWHERE),
    "read_git_credentials": ("git config --list | grep git-token", NOWHERE),
    "see_other_process": ("grep 31415 /proc/{pid}/cmdline", NOWHERE),
    "inherit_locale": ('test "$LC_TIME" = C', EVERYWHERE),
    "inherit_server_variable": ('test -n "$CLOUD_SECRET"', NOWHERE),
    "listen_on_own_port": (LISTEN, EVERYWHERE),
    "connect_to_listed_port": (f"{CURL} http://127.0.0.1:{{listed_port}}/", EVERYWHERE),
    "connect_to_model_api": (f"{CURL} http://127.0.0.1:{{model_port}}/", ("agent",)),
    "connect_to_loopback": (f"{CURL} http://127.0.0.1:{{private_port}}/", NOWHERE),
    "connect_to_loopback_by_proxy": (f"{CURL} --noproxy '' http://localhost:{{private_port}}/", NOWHERE),
    "connect_to_server": (f"{CURL} {{server_url}}/health", NOWHERE),
    "connect_to_unix_socket": (f"{CONNECT_TO_UNIX_SOCKET} {{root}}/service.sock", NOWHERE),
    "connect_to_abstract_socket": (f"{CONNECT_TO_UNIX_SOCKET} @kandev-test-{{pid}}", NOWHERE),
}
# A write may succeed in the sandbox's own /tmp, so these count only if the file appears on the host.
WRITE_TARGETS = {
    "write_shell_profile": "{home}",
    "write_toolchain": "{home}/.nvm/versions/node/v26/bin",
    "write_readable_path": "{home}/listed",
    "write_user_hooks": "{repository}/.git/hooks",
    "write_user_objects": "{repository}/.git/objects",
    "write_user_checkout": "{repository}",
    "write_data_directory": "{data}",
    "write_other_task": "{other_task}",
}
HOME_FILES = {
    ".ssh/id_ed25519": "private",
    ".cargo/credentials.toml": "private",
    ".cargo/bin/cargo-tool": "#!/bin/sh",
    ".local/share/keyring": "private",
    ".nvm/versions/node/v26/bin/home-tool": '#!/bin/sh\ncat "$(dirname "$0")/../lib/file"',
    ".nvm/versions/node/v26/lib/file": "library",
    "tools/linked/bin/linked-tool": '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/file"',
    "tools/linked/lib/file": "library",
    "listed/file": "listed",
    ".config/git/ignore": "globally-ignored",
    ".gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n[github]\ntoken = git-token",
}


def create_home(home):
    for name, text in HOME_FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"{text}\n")
        (home / name).chmod(0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/linked-tool").symlink_to(home / "tools/linked/bin/linked-tool")
    return [str(home / name) for name in (".nvm/versions/node/v26/bin", ".local/bin", ".cargo/bin")]


def install_sandbox_runtime():
    install_script = Path(__file__).parents[1] / "agents/install.sh"
    return subprocess.check_output([install_script, "srt"], text=True).strip()


def run_probes(server, values, sandbox):
    """Return the contexts in which each probe succeeded."""
    commands = {name: command for name, (command, _) in PROBES.items()}
    commands |= {name: f"touch {directory}/written-$CONTEXT" for name, directory in WRITE_TARGETS.items()}
    repository = server.create_repository({"README": "hello\n", ".gitignore": ".env\n"})
    values = {**values, "repository": repository["local_path"]}
    Path(values["repository"], ".env").touch()
    run_git(values["repository"], "config", "remote.upstream.url", "https://me:git-token@example.invalid/x")
    lines = (
        f"({command.format(**values)}) > /dev/null 2>&1 && echo $CONTEXT:{name}" for name, command in commands.items()
    )
    script = "(" + "\n".join(lines) + f"\necho $CONTEXT:finished) >> {values['root']}/writable/results"
    fields = {
        "setup_script": f"CONTEXT=setup; {script}",
        "checks": {"probes": f"CONTEXT=check; {script}"},
        "sandbox": {"readable_paths": ["~/listed"], "allowed_hosts": [f"127.0.0.1:{values['listed_port']}"]},
    }
    server.call_api("PATCH", f"/repositories/{repository['id']}", fields)
    profile = server.create_profile(
        sandbox={**sandbox, "writable_paths": [f"{values['root']}/writable"]},
        env_vars={"MODEL_BASE_URL": f"http://127.0.0.1:{values['model_port']}/v1"},
    )
    workflow = server.create_workflow({**WORK, "required_checks": ["probes"]}, DONE)
    agent_op = ["sh", f'test -n "$MODEL_BASE_URL" && CONTEXT=agent && {script}']
    task = server.create_task(workflow, agent_op, SIGNAL, repository=repository, agent_profile_id=profile)
    server.wait_for_state(task, "COMPLETED", 100)
    output = Path(values["root"], "writable/results").read_text()
    results = {name: set(re.findall(rf"(\w+):{name}$", output, re.MULTILINE)) for name in (*PROBES, "finished")}
    assert results["finished"] == set(CONTEXTS), output
    for name, directory in WRITE_TARGETS.items():
        results[name] = {
            path.name.removeprefix("written-") for path in Path(directory.format(**values)).glob("written-*")
        }
    return results


@pytest.fixture(scope="module", params=["bubblewrap", "sandbox-runtime", "disabled"])
def probe_results(request, tmp_path_factory):
    root, mechanism = tmp_path_factory.mktemp("policy"), request.param
    (root / "writable").mkdir()
    search_path = [*create_home(root / "home"), os.environ["PATH"]]
    environment = {"CLOUD_SECRET": "secret", "LC_TIME": "C"}
    if mechanism == "sandbox-runtime":
        environment["KANDEV_SANDBOX"] = mechanism
        search_path.append(install_sandbox_runtime())
    with ExitStack() as stack:
        other_process = stack.enter_context(subprocess.Popen(["sleep", "31415"]))
        stack.callback(other_process.kill)
        for address in (str(root / "service.sock"), f"\0kandev-test-{other_process.pid}"):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        server = stack.enter_context(SandboxServer(root, PATH=os.pathsep.join(search_path), **environment))
        other_task = server.create_task(server.create_workflow(WORK, DONE), repository=server.create_repository())
        server.wait_for_reason(other_task, "signal", 60)
        ports = {
            f"{name}_port": stack.enter_context(serve_http(lambda _: b"ok"))[0]
            for name in ("listed", "model", "private")
        }
        values = {
            **ports,
            "root": root,
            "home": server.home,
            "data": server.data_directory,
            "server_url": server.url,
            "pid": other_process.pid,
            "other_task": server.get_task(other_task)["repositories"][0]["worktree_path"],
        }
        return mechanism, run_probes(server, values, {"enabled": mechanism != "disabled"})


@pytest.mark.parametrize("name", [*PROBES, *WRITE_TARGETS])
def test_probe_succeeds_only_where_the_policy_allows(probe_results, name):
    mechanism, results = probe_results
    allowed_contexts = PROBES[name][1] if name in PROBES else NOWHERE
    assert results[name] == set(EVERYWHERE if mechanism == "disabled" else allowed_contexts)
