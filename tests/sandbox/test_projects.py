"""Ordinary projects install packages from a loopback index, and pass their checks at a signal and at a landing."""

import io
import json
import tarfile
import zipfile

from tests.landing.project import Project, build_commit_op
from tests.sandbox.sandbox_server import PYTHON, serve_http

WHEEL_NAME = "greeting-1.0-py3-none-any.whl"
NODE_TEST = """
const server = require("http").createServer((_, response) => response.end(require("greeting")));
server.listen(0, "127.0.0.1", async () => {
  const text = await (await fetch(`http://localhost:${server.address().port}`)).text();
  process.exit(text === "hello" ? 0 : 1);
});
"""


def build_wheel():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello'\n")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    return buffer.getvalue()


def build_tarball():
    files = {"package.json": '{"name": "greeting", "version": "1.0.0"}', "index.js": "module.exports = 'hello';"}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tarball:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            tarball.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def land_task(server, files, port, **fields):
    project = Project(server, files, sandbox={"allowed_hosts": [f"127.0.0.1:{port}"]}, **fields)
    task = project.run_task(build_commit_op("work"))
    assert len(project.list_events(task, "check_passed")) == 1, server.format_task_history(task)
    assert project.run_action(task, "merge")["merge_status"] == "merged", server.format_task_history(task)
    assert set(project.list_files()) == {*files, "work"}


def test_python_project_creates_a_virtual_environment(sandbox_server):
    bodies = {"/simple/greeting/": f'<a href="/{WHEEL_NAME}">x</a>'.encode(), f"/{WHEEL_NAME}": build_wheel()}
    with serve_http(bodies.get) as (port, _):
        options = f"--quiet --disable-pip-version-check --index-url http://127.0.0.1:{port}/simple"
        setup_script = f"{PYTHON} -m venv .venv && .venv/bin/pip install {options} -r requirements.txt"
        checks = {"tests": ".venv/bin/python -c 'import greeting; assert greeting.TEXT == \"hello\"'"}
        land_task(sandbox_server, {"requirements.txt": "greeting\n"}, port, setup_script=setup_script, checks=checks)


def test_node_project_installs_packages_and_starts_a_test_server(sandbox_server):
    bodies = {"/greeting.tgz": build_tarball()}
    with serve_http(bodies.get) as (port, _):
        version = {"name": "greeting", "version": "1.0.0", "dist": {"tarball": f"http://127.0.0.1:{port}/greeting.tgz"}}
        bodies["/greeting"] = json.dumps({"name": "greeting", "versions": {"1.0.0": version}}).encode()
        files = {
            "package.json": json.dumps({"dependencies": {"greeting": "1.0.0"}, "scripts": {"test": "node test.js"}}),
            ".npmrc": f"registry=http://127.0.0.1:{port}/\naudit=false\nupdate-notifier=false\n",
            "test.js": NODE_TEST,
        }
        land_task(sandbox_server, files, port, setup_script="npm install", checks={"tests": "npm test"})
