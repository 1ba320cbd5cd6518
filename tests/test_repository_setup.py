"""The setup that is proposed for a new repository, from real git repositories."""

import json
from types import SimpleNamespace

import pytest

from tasks.authentication import build_user_principal
from tasks.git import generated_files, inspection
from tasks.services.repository_setup import propose_setup
from tests.factories import UserFactory, WorkspaceFactory, create_checkout, run_git
from workflows.models import Repository

PROJECT = '[project]\nname = "a"\n'
PYTEST_GROUP = PROJECT + '[dependency-groups]\ntests = [{include-group = "x"}, "pytest>=8"]\n'
PYTEST_EXTRA = PROJECT + 'optional-dependencies = {dev = ["ruff"], test = ["pytest-cov"]}\n'
POETRY = '[tool.poetry.group.dev.dependencies]\npytest = "^8"\n'
PACKAGE = {"package.json": json.dumps({"scripts": {"test": "vitest"}})}
PIP_INSTALL = "python3 -m venv .venv &&\n.venv/bin/pip install"
ACTIVATE = ". .venv/bin/activate &&"


@pytest.fixture
def get_proposal(db):
    principal, workspace = build_user_principal(UserFactory(is_staff=True)), WorkspaceFactory()
    return lambda path: propose_setup(principal, Repository(workspace=workspace, name="a", local_path=str(path)))


@pytest.mark.parametrize(
    ("files", "setup_script", "test_command"),
    [
        ({"README": ""}, "", ""),
        ({"pyproject.toml": PYTEST_GROUP, "uv.lock": ""}, "uv sync --frozen --group tests", "uv run python -m pytest"),
        ({"pyproject.toml": PYTEST_EXTRA + "[tool.uv]"}, "uv sync --extra test", "uv run python -m pytest"),
        ({"pyproject.toml": POETRY}, "poetry install", "poetry run python -m pytest"),
        ({"pyproject.toml": PYTEST_EXTRA}, f"{PIP_INSTALL} -e '.[test]'", f"{ACTIVATE} python -m pytest"),
        (
            {"pyproject.toml": PROJECT + "[tool.pytest]\nx = 1"},
            f"{PIP_INSTALL} -e . pytest",
            f"{ACTIVATE} python -m pytest",
        ),
        ({"pyproject.toml": PROJECT}, f"{PIP_INSTALL} -e .", ""),
        ({"pyproject.toml": "[tool.ruff]"}, "", ""),
        (
            {"requirements.txt": "flask\n", "requirements-dev.txt": "ruff\npytest==9\n"},
            f"{PIP_INSTALL} -r requirements.txt -r requirements-dev.txt",
            f"{ACTIVATE} python -m pytest",
        ),
        (
            {"requirements.txt": "django\n# pytest\n", "manage.py": ""},
            f"{PIP_INSTALL} -r requirements.txt",
            f"{ACTIVATE} python manage.py test",
        ),
        (PACKAGE, "npm install", "CI=true npm run test"),
        ({**PACKAGE, "package-lock.json": ""}, "npm ci", "CI=true npm run test"),
        ({**PACKAGE, "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", "CI=true pnpm run test"),
        ({**PACKAGE, "yarn.lock": ""}, "yarn install --frozen-lockfile", "CI=true yarn run test"),
        ({**PACKAGE, "yarn.lock": "", ".yarnrc.yml": ""}, "yarn install --immutable", "CI=true yarn run test"),
        ({**PACKAGE, "bun.lock": ""}, "bun install --frozen-lockfile", "CI=true bun run test"),
        ({"package.json": '{"packageManager": "pnpm@10.1.0"}'}, "pnpm install", ""),
        ({"package.json": '{"packageManager": "other; false"}'}, "npm install", ""),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified && exit 1"}}'}, "npm install", ""),
        ({"Cargo.toml": "[workspace]"}, "cargo fetch", "cargo test --workspace"),
        (
            {"go.mod": "module a", "Cargo.toml": "[package]"},
            "cargo fetch &&\ngo mod download",
            "cargo test && go test ./...",
        ),
        ({"go.mod": "module a", "Makefile": "check test: build\n\tgo test"}, "go mod download", "make test"),
        ({"pyproject.toml": POETRY, "Makefile": "test:\n\tpytest"}, "poetry install", "poetry run make test"),
        ({"Makefile": ".PHONY: test\ntest := 1\n# test:\ntest-slow:\n\ttest -f a: b"}, "", ""),
        ({"package.json": "\ufeff" + PACKAGE["package.json"]}, "npm install", "CI=true npm run test"),
        ({"pyproject.toml": "\ufeff" + POETRY}, "poetry install", "poetry run python -m pytest"),
    ],
)
def test_commands_are_derived_from_the_manifests(get_proposal, tmp_path, files, setup_script, test_command):
    proposal = get_proposal(create_checkout(tmp_path / "a", files))
    assert (proposal.setup_script, proposal.test_command) == (setup_script, test_command)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"[" * 100_000,
        b"\xff\xfe{\x00}\x00",
        b"null",
        b"a = " + b"[" * 5000,
        b"9" * 5000,
        b"{}" + b" " * 2**20,
    ],
    ids=["empty", "truncated", "deep JSON", "UTF-16", "null", "deep TOML", "long integer", "too large"],
)
def test_malformed_manifests_give_no_proposal(get_proposal, tmp_path, content):
    path = create_checkout(tmp_path / "a")
    for name in ("pyproject.toml", "package.json", "Cargo.toml", "go.mod", "Makefile"):
        (path / name).write_bytes(content)
    run_git(path, "add", ".")
    run_git(path, "commit", "-qm", "Add manifests")
    proposal = get_proposal(path)
    assert (proposal.default_branch, proposal.setup_script, proposal.test_command) == ("main", "", "")


def test_manifest_values_of_the_wrong_type_are_ignored(get_proposal, tmp_path):
    files = {"pyproject.toml": 'tool = 1\ndependency-groups = ["test"]', "package.json": '{"scripts": {"test": 1}}'}
    proposal = get_proposal(create_checkout(tmp_path / "a", files))
    assert (proposal.setup_script, proposal.test_command) == ("npm install", "")


def test_uncommitted_lock_file_is_not_relied_on(get_proposal, tmp_path):
    path = create_checkout(tmp_path / "a", PACKAGE)
    (path / "package-lock.json").write_text("{}")
    assert get_proposal(path).setup_script == "npm install"


def test_bare_repository_gets_a_proposal(get_proposal, tmp_path):
    run_git(tmp_path, "clone", "-q", "--bare", create_checkout(tmp_path / "a", PACKAGE), "bare")
    proposal = get_proposal(tmp_path / "bare")
    assert (proposal.default_branch, proposal.setup_script, proposal.copy_files) == ("main", "npm install", [])


@pytest.mark.parametrize(
    ("arguments", "expected_branch"),
    [
        (["-c", "feature/a"], "feature/a"),
        (["--detach"], "main"),
        (["-c", "kandev/a"], "main"),
        (["--orphan", "b"], "b"),
    ],
)
def test_base_is_the_checked_out_branch_unless_that_is_none_or_a_task_branch(tmp_path, arguments, expected_branch):
    path = create_checkout(tmp_path / "a")
    run_git(path, "switch", "-q", *arguments)
    assert inspection.find_default_branch(path) == expected_branch


def test_proposed_globs_copy_exactly_the_ignored_env_files(get_proposal, tmp_path):
    path = create_checkout(tmp_path / "a", {".gitignore": ".env*\n!.env.example\nnode_modules\n", ".env.example": ""})
    expected_paths = {".env", ".env.local", "[id]/.env"}
    for name in (*expected_paths, "node_modules/a/.env", ".env3/bin/python", "[id]/page.js"):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text("")
    destination = tmp_path / "task"

    globs = get_proposal(path).copy_files
    generated_files.copy_ignored_files(SimpleNamespace(repository=path, path=destination, copy_files=globs))

    assert {str(file.relative_to(destination)) for file in destination.rglob("*") if file.is_file()} == expected_paths
