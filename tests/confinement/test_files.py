"""The server's file operations in a task's directories, and the copies of an agent's sign-in."""

import json
import os

import pytest

from tasks.confinement import Confinement
from tasks.git.commands import GitError, parse_object_id, run_git
from tasks.sandbox import files
from tasks.sandbox.file_policy import Access, FilePolicy, resolve_policy
from tasks.sandbox.home import CredentialCopies
from tasks.worktree_spec import get_worktree_root
from workflows.sandbox_settings import SandboxSettings

SIGN_IN = {"API_KEY": None, "account": {"id": "mine", "access": "a1", "refreshToken": "r1", "expires": 1}}
REFRESHED = {"API_KEY": None, "account": {"id": "mine", "access": "a2", "refreshToken": "r2", "expires": 2}}


@pytest.fixture
def outside(tmp_path):
    (directory := tmp_path / "outside").mkdir()
    (directory / "secret").write_text("secret")
    yield directory
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"secret": "secret"}


@pytest.fixture
def root(tmp_path, outside):
    confinement = Confinement(roots=(tmp_path / "task",), home_directory=tmp_path / "home", settings=SandboxSettings())
    (root := confinement.mark_path(tmp_path / "task")).mkdir()
    (root / "directory").symlink_to(outside)
    (root / "file").symlink_to(outside / "secret")
    os.mkfifo(root / "pipe")
    return root


@pytest.mark.parametrize("name", ["file", "directory/secret", "pipe", "../outside/secret"])
def test_read_follows_no_link(root, name):
    assert files.read_file(root / name) == b""
    with pytest.raises(OSError):
        files.copy_file(root / name, root / "copy")


@pytest.mark.parametrize("name", ["file", "directory/secret", "directory/new/file", "pipe"])
def test_write_replaces_a_link(root, name):
    files.remove_file(root / "directory/secret")
    files.write_file(root / name, b"new")
    assert (root / name).read_bytes() == b"new"


def test_path_outside_the_roots_is_refused(root, outside):
    for path in (root / outside / "secret", root / "../outside/secret"):
        with pytest.raises(PermissionError):
            files.write_file(path, b"new")


def test_git_refuses_a_task_directory_that_is_not_marked():
    with pytest.raises(TypeError, match="must be a TaskPath"):
        run_git(get_worktree_root() / "task", "status")


@pytest.mark.parametrize("output", ["--all", "main", f"{'a' * 40}\nupdate refs/heads/main {'a' * 40}"])
def test_output_that_is_no_hash_is_refused(output):
    with pytest.raises(GitError, match="in place of a hash"):
        parse_object_id(output)


def test_policy_follows_no_link_in_a_writable_directory_and_hides_the_data_directory(root, settings):
    data_directory = settings.DATA_DIR
    policy = FilePolicy(
        readable=(f"{root}/directory", str(data_directory), str(data_directory.parent)),
        writable=(str(root),),
        hidden=(str(data_directory),),
    )
    assert resolve_policy(policy).rules == {
        str(data_directory.parent): Access.READ,
        str(data_directory): Access.NONE,
        str(root): Access.WRITE,
    }


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (REFRESHED, REFRESHED),
        ({"account": {"access": "", "refreshToken": ""}}, SIGN_IN),
        ({"API_KEY": "key", "account": {**SIGN_IN["account"], "id": "other", "url": "new"}}, SIGN_IN),
        ({**REFRESHED, "https://other.example": {"type": "wellknown"}}, REFRESHED),
        ("echo text", SIGN_IN),
    ],
)
def test_only_a_token_refresh_reaches_the_user_and_other_agents(root, tmp_path, written, expected):
    (source := tmp_path / "auth.json").write_text(json.dumps(SIGN_IN))
    copies = CredentialCopies()
    for name in ("first", "second"):
        copies.add_copies({root / name: source})
    (root / "first").write_text(json.dumps(written))
    copies.remove_copies({root / "first": source})
    assert [json.loads(path.read_text()) for path in (source, root / "second")] == [expected, expected]
    assert not (root / "first").exists()


def test_new_sign_in_of_the_user_wins_over_a_refresh(root, tmp_path):
    (source := tmp_path / "auth.json").write_text(json.dumps(SIGN_IN))
    (copies := CredentialCopies()).add_copies({root / "copy": source})
    (root / "copy").write_text(json.dumps(REFRESHED))
    source.write_text('{"account": "other"}')
    copies.synchronize_copies()
    assert source.read_text() == (root / "copy").read_text() == '{"account": "other"}'
