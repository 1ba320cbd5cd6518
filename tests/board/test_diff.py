"""The Changes tab, and the requests of its diff viewer."""

import json
import uuid
from urllib.parse import urlencode

import pytest

from tasks import lifecycle
from tasks.git.comparisons import MAX_RETAINED_TREES
from tests.board.html_page import HTMX_HEADERS, get_page
from tests.board.server_client import ServerClient
from tests.factories import RepositoryFactory, TaskFactory, build_user_actor
from tests.landing.project import Project, build_commit_op
from tests.support.server import SIGNAL

NUMBERS = "".join(f"{number}\n" for number in range(1, 101))
FILE_FIELDS = ("path", "old_path", "status", "old_mode", "new_mode", "is_generated", "is_viewed")


class Viewer:
    """Sends the requests that the page's script sends."""

    def __init__(self, client, task, query=""):
        self.client, self.task, self.page = client, task, get_page(client, f"/tasks/{task}/diff?{query}")
        assert self.page.list_ids("diff-viewer"), self.page.text
        self.token = self.page.get_attribute("diff-viewer", "data-token")
        self.repositories = self.get_json("files")
        rows = (row for repository in self.repositories for row in repository["files"])
        self.files = [dict(zip(FILE_FIELDS, row, strict=True)) for row in rows]
        self.paths = [file["path"] for file in self.files]

    def send_request(self, name, path=None, method="GET", **parameters):
        query = {"token": self.token, **({"file": self.paths.index(path)} if path else {}), **parameters}
        return self.client.send_request(method, f"/tasks/{self.task}/diff/{name}?{urlencode(query)}", HTMX_HEADERS)

    def get_json(self, name, path=None, **parameters):
        response = self.send_request(name, path, **parameters)
        assert response.status_code == 200, response.text
        return json.loads(response.content)

    def list_lines(self, path, **parameters):
        markers = {"added": "+", "removed": "-", "context": " ", "note": "\\"}
        rows = self.get_json("page", path, **parameters)["rows"]
        return [markers[kind] + text for kind, _, _, text, _ in rows if kind != "hunk"]

    def list_paths(self, field):
        return [file["path"] for file in self.files if file[field]]


def create_member_client(server):
    username = uuid.uuid4().hex
    script = (
        "from django.contrib.auth.models import User; from workflows.models import Workspace; "
        f"Workspace.objects.get(id='{server.workspace}').members.add(User.objects.create_user('{username}'))"
    )
    server.run_command("shell", "--no-imports", "-c", script)
    return ServerClient(server, username)


@pytest.fixture(scope="module")
def viewer(shared_server, server_client):
    """One diff with every kind of change."""
    files = {name: f"{name} content\n" for name in ("link", "old", "script", "deleted", "replaced")}
    project = Project(shared_server, {**files, "README": "hello\n", "numbers": NUMBERS, "crlf": "one\r\ntwo\r\n"})
    commands = (
        """echo 'diff --git a/x b/x' > 'a "b" é&c'; echo glob > ':(glob)*'""",
        r"""echo latin > "$(printf 'caf\351')"; echo newline > "$(printf 'new\nline')" """,
        r"printf '\0' > binary; touch empty; printf 'one\r\n2\r\n' > crlf",
        "ln -sf README link; mv old renamed; chmod +x script; rm deleted replaced",
        "mkdir replaced; echo inner > replaced/inner; sed -i 's/^50$/fifty/' numbers",
        "echo '<svg xmlns=\"http://www.w3.org/2000/svg\"/>' > image.svg; echo '<html>' > page.html",
        "mkdir sub; echo lock > uv.lock; echo own > sub/own.lock; echo api > sub/api.py; seq -s ';' 2000 > bundle.js",
        r"printf 'api.py linguist-generated\nown.lock -linguist-generated\n' > sub/.gitattributes",
    )
    return Viewer(server_client, project.run_task(["sh", "; ".join(commands)]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "expected_lines"),
    [
        ('a "b" é&c', ["+diff --git a/x b/x"]),
        (":(glob)*", ["+glob"]),
        ("caf?", ["+latin"]),
        ("new\nline", ["+newline"]),
        ("crlf", [" one\r", "-two\r", "+2\r"]),
        ("link", ["-link content", "+README", "\\ No newline at end of file"]),
        ("deleted", ["-deleted content"]),
        ("replaced", ["-replaced content"]),
        *((path, []) for path in ("binary", "empty", "renamed", "script")),
    ],
)
def test_each_file_has_its_own_lines_whatever_its_name_or_type(viewer, path, expected_lines):
    assert viewer.list_lines(path) == expected_lines


@pytest.mark.slow
def test_files_have_their_status_modes_and_the_counts_that_rest_returns(viewer, shared_server):
    files = {file["path"]: file for file in viewer.files}
    assert (files["renamed"]["old_path"], files["renamed"]["status"]) == ("old", "renamed")
    assert (files["script"]["old_mode"], files["script"]["new_mode"]) == ("100644", "100755")
    assert viewer.get_json("page", "binary")["is_binary"]
    rest_files = shared_server.call_api("GET", f"/tasks/{viewer.task}/diff")["files"]
    assert viewer.get_json("counts") == [[file["additions"], file["deletions"]] for file in rest_files]
    assert viewer.list_paths("is_generated") == [file["path"] for file in rest_files if file["is_generated"]]


@pytest.mark.slow
def test_generated_files_are_found_by_name_attribute_and_line_length(viewer):
    assert viewer.list_paths("is_generated") == ["sub/api.py", "uv.lock"]
    assert viewer.get_json("page", "bundle.js")["is_minified"]
    assert viewer.list_lines("bundle.js")[0].endswith("[3,892 more characters]")


@pytest.mark.slow
def test_hidden_lines_are_counted_and_returned_on_request(viewer):
    rows = viewer.get_json("page", "numbers")["rows"]
    assert [(new_line, count) for kind, _, new_line, _, count in rows if kind == "hunk"] == [(47, 46), (101, 47)]
    assert viewer.get_json("context", "numbers", line=99, count=20) == ["99", "100"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "content_type"), [("image.svg", "image/svg+xml"), ("page.html", "application/octet-stream")]
)
def test_a_file_is_served_as_a_sandboxed_attachment(viewer, path, content_type):
    headers = viewer.send_request("download", path).headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == (content_type, "nosniff")
    assert headers["Content-Disposition"] == f'attachment; filename="{path}"'
    assert {"sandbox", "default-src 'none'"} <= set(headers["Content-Security-Policy"].split("; "))


@pytest.mark.slow
def test_invalid_parameters_are_refused(viewer):
    assert viewer.send_request("download", "new\nline").content == b"newline\n"
    for name, parameters, expected_status in (
        ("files", {"token": viewer.token[1:]}, 404),
        ("page", {"file": 1000}, 404),
        ("page", {"file": -1}, 400),
        ("page", {"path": "crlf", "page": 1}, 404),
        ("download", {"path": "deleted"}, 404),
    ):
        assert viewer.send_request(name, **parameters).status_code == expected_status, parameters


@pytest.mark.slow
def test_pages_of_a_long_patch_have_every_line_once_with_its_numbers(shared_server, server_client):
    old_lines = [f"line {number:050}" for number in range(1, 6001)]
    project = Project(shared_server, {"long": "".join(f"{line}\n" for line in old_lines)})
    task = project.run_task(["sh", "sed -i -e '/0$/d' -e '/[0-4]1$/a added' long"])
    viewer, new_lines = Viewer(server_client, task), (project.get_directory(task) / "long").read_text().splitlines()
    assert viewer.get_json("page", "long")["extents"] is None
    page_count = len(viewer.get_json("page", "long", page=1)["extents"])
    next_line = 1
    for page in range(page_count):
        for kind, old_line, new_line, text, hidden_count in viewer.get_json("page", "long", page=page)["rows"]:
            next_line += hidden_count
            assert new_line == next_line
            assert kind in ("hunk", "added") or text == old_lines[old_line - 1]
            assert kind in ("hunk", "removed") or text == new_lines[new_line - 1]
            next_line += kind in ("added", "context")
    assert next_line == len(new_lines) + 1


@pytest.mark.slow
def test_an_open_diff_keeps_its_revision_until_newer_uncommitted_ones_replace_it(server_client, project):
    task = project.run_task(build_commit_op("a"))
    viewers = []
    for index in range(MAX_RETAINED_TREES + 1):
        (project.get_directory(task) / "a").write_text(f"edit {index}\n")
        viewers.append(Viewer(server_client, task))
    assert f"{project.get_checkout(task)['branch']} against main" in viewers[0].page.text
    assert viewers[1].list_lines("a") == ["+edit 1"]
    assert "no longer stored" in viewers[0].send_request("page", "a").text


@pytest.mark.slow
def test_a_viewed_mark_is_stored_for_its_user_until_its_file_changes(server_client, project):
    task = project.run_task(["sh", "echo 1 | tee a b c"])
    viewer = Viewer(server_client, task)
    for path, method in (("a", "PUT"), ("a", "PUT"), ("b", "PUT"), ("c", "PUT"), ("c", "DELETE")):
        assert viewer.send_request("viewed", path, method).status_code == 204
    assert Viewer(server_client, task).list_paths("is_viewed") == ["a", "b"]
    assert Viewer(create_member_client(project.server), task).list_paths("is_viewed") == []
    (project.get_directory(task) / "b").write_text("2\n")
    assert Viewer(server_client, task).list_paths("is_viewed") == ["a"]


@pytest.mark.slow
def test_since_review_has_only_the_later_changes_committed_or_not(shared_server, server_client, project):
    task = project.run_task(build_commit_op("a", "first"), build_commit_op("b"))
    assert shared_server.request("GET", f"/api/v1/tasks/{task}/diff?since_review=true")[0] == 409
    review = {"decision": "commented", "body": "Read.", "expected_revision": shared_server.get_task(task)["revision"]}
    shared_server.call_api("POST", f"/tasks/{task}/reviews", review)
    project.wait_until_idle(task)
    assert Viewer(server_client, task, "since_review=true").paths == []

    project.send_message(task, build_commit_op("a", "second"))
    assert Viewer(server_client, task, "since_review=true").list_lines("a") == ["-first", "+second"]
    (project.get_directory(task) / "c").write_text("edited\n")
    assert Viewer(server_client, task, "since_review=true").list_lines("c") == ["+edited"]
    assert project.list_diff_paths(task, "since_review=true") == ["a", "c"]

    first_turn = Viewer(server_client, task, f"checkpoint_id={project.list_checkpoints(task)[0]['id']}")
    assert first_turn.list_lines("a") == ["+first"]
    assert "diff of one checkpoint" in first_turn.page.text and "Merge into main" not in first_turn.page.buttons


@pytest.mark.slow
def test_each_repository_has_its_own_files(shared_server, server_client, project):
    other_project = Project(shared_server)
    repositories = [{"repository_id": each_project.repository["id"]} for each_project in (project, other_project)]
    command = 'for directory in */; do echo "$directory" > "$directory/README"; done'
    task = shared_server.create_task(project.workflow, ["sh", command], SIGNAL, repositories=repositories)
    project.wait_until_idle(task)
    viewer = Viewer(server_client, task)
    assert {row["id"] for row in viewer.repositories} == {row["repository_id"] for row in repositories}
    for index, repository in enumerate(viewer.repositories):
        assert viewer.list_lines(None, file=index) == ["-hello", f"+{repository['subdirectory']}/"]


@pytest.mark.slow
def test_a_submodule_shows_its_commit(server_client, project):
    commit = project.git("rev-parse", "main")
    commands = (
        "git config -f .gitmodules submodule.sub.path sub; git config -f .gitmodules submodule.sub.url ./sub",
        f"mkdir sub; git update-index --add --cacheinfo 160000,{commit},sub; git add .gitmodules; git commit -qm Sub",
    )
    viewer = Viewer(server_client, project.run_task(["sh", "; ".join(commands)]))
    assert viewer.list_lines("sub") == [f"+Subproject commit {commit}"]


@pytest.mark.slow
def test_skipped_large_file_is_named(server_client, project):
    task = project.run_task(build_commit_op("a"))
    (project.get_directory(task) / "dump.bin").write_bytes(bytes(11 * 2**20))
    assert "too large for a diff or a checkpoint: dump.bin" in get_page(server_client, f"/tasks/{task}/diff").text


def test_task_without_a_repository_shows_the_reason(client, workflow):
    page = get_page(client, f"/tasks/{TaskFactory(workflow=workflow).id}/diff")
    assert "no repository" in page.text and not page.buttons


@pytest.mark.parametrize("is_staff", [True, False])
def test_attached_agent_is_said_to_commit_in_the_users_checkout(client, user, workflow, tmp_path, is_staff):
    user.is_staff = is_staff
    user.save()
    repository = RepositoryFactory(workspace=workflow.workspace)
    task = TaskFactory(workflow=workflow, repositories=[{"repository_id": repository.id}])
    lifecycle.attach_session(task, build_user_actor(), tmp_path)
    page = get_page(client, f"/tasks/{task.id}/diff")
    assert "Its changes and commits are there" in page.text and not page.buttons
    assert (str(tmp_path) in page.text) == is_staff
