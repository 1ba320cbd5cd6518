"""Deriving a setup script and a test command from a repository's manifests. A malformed manifest counts as empty."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

_REQUIREMENTS_FILES = (
    *("requirements.txt", "requirements-dev.txt", "requirements_dev.txt", "dev-requirements.txt"),
    *("requirements-test.txt", "test-requirements.txt", "requirements/dev.txt", "requirements/test.txt"),
)
# The usual names of the extra or dependency group for tests. No other text from a manifest enters a command.
_TEST_GROUP_NAMES = ("test", "tests", "testing", "dev")
_PYTEST_PATTERN = re.compile(r"^[ \t]*pytest\b", re.MULTILINE | re.IGNORECASE)
_NODE_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_COMMAND_SEPARATOR = " &&\n"  # Scripts run without `sh -e`.
_MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")  # In make's order of precedence.
_MAKE_TARGETS_PATTERN = re.compile(r"^([^\s:=#][^:=#\n]*):(?!:*=)", re.MULTILINE)


class RepositoryFiles(Protocol):
    def has_file(self, name: str) -> bool: ...

    def read_text(self, path: str) -> str: ...


@dataclass(frozen=True)
class Toolchain:
    setup_script: str = ""
    test_command: str = ""
    make_prefix: str = ""  # Puts the installed tools on the PATH of a Makefile's recipes.


def detect_toolchain(files: RepositoryFiles) -> Toolchain:
    """Combine the toolchains of all languages. A Makefile's `test` target replaces their test commands."""
    toolchains = [detect(files) for detect in (_detect_python, _detect_node, _detect_rust, _detect_go)]
    setup_script = _COMMAND_SEPARATOR.join(toolchain.setup_script for toolchain in toolchains if toolchain.setup_script)
    if _has_make_test_target(files):
        return Toolchain(setup_script, "".join(toolchain.make_prefix for toolchain in toolchains) + "make test")
    return Toolchain(setup_script, " && ".join(filter(None, (toolchain.test_command for toolchain in toolchains))))


def _parse_manifest(text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text)
    except ValueError, RecursionError:
        return None


def _get_value(manifest: Any, *keys: str) -> Any:
    for key in keys:
        manifest = manifest.get(key) if isinstance(manifest, dict) else None
    return manifest


def _lists_pytest(dependencies: Any) -> bool:
    """`dependencies` is a list of requirements, or Poetry's table of package names."""
    return isinstance(dependencies, list | dict) and any(
        isinstance(entry, str) and _PYTEST_PATTERN.match(entry) for entry in dependencies
    )


def _find_pytest_group(groups: Any) -> str:
    return next((name for name in _TEST_GROUP_NAMES if _lists_pytest(_get_value(groups, name))), "")


def _detect_python(files: RepositoryFiles) -> Toolchain:
    manifest = _parse_manifest(files.read_text("pyproject.toml"), tomllib.loads)
    project, tools = _get_value(manifest, "project"), _get_value(manifest, "tool")
    group = _find_pytest_group(_get_value(manifest, "dependency-groups"))
    extra = "" if group else _find_pytest_group(_get_value(project, "optional-dependencies"))
    requirements = {path: text for path in _REQUIREMENTS_FILES if (text := files.read_text(path))}
    dependency_lists = (
        _get_value(project, "dependencies"),
        _get_value(tools, "uv", "dev-dependencies"),
        _get_value(tools, "poetry", "dev-dependencies"),
        *(_get_value(tools, "poetry", "group", name, "dependencies") for name in _TEST_GROUP_NAMES),
    )
    declares_pytest = bool(group or extra) or any(map(_lists_pytest, dependency_lists))
    test_command = "python manage.py test" if files.has_file("manage.py") else ""

    if manifest and (files.has_file("uv.lock") or (project and _get_value(tools, "uv") is not None)):
        options = {"--frozen": files.has_file("uv.lock"), f"--group {group}": group, f"--extra {extra}": extra}
        setup_script, prefix = _format_command("uv sync", options), "uv run "
    elif manifest and (files.has_file("poetry.lock") or _get_value(tools, "poetry")):
        options = {f"--with {group}": group, f"--extras {extra}": extra}
        setup_script, prefix = _format_command("poetry install", options), "poetry run "
    elif (is_package := project or files.has_file("setup.py")) or requirements:
        declares_pytest |= any(map(_PYTEST_PATTERN.search, requirements.values()))
        needs_pytest = not declares_pytest and (_get_value(tools, "pytest") or files.has_file("pytest.ini"))
        options = {
            f"-e '.[{extra}]'" if extra else "-e .": is_package,
            f"--group {group}": group,
            **{f"-r {path}": True for path in requirements},
            "pytest": needs_pytest,
        }
        venv_command = _format_command("python3 -m venv .venv", {"--upgrade-deps": group})  # `--group` needs pip 25.1.
        setup_script = venv_command + _COMMAND_SEPARATOR + _format_command(".venv/bin/pip install", options)
        prefix, declares_pytest = ". .venv/bin/activate && ", declares_pytest or bool(needs_pytest)
    else:
        return Toolchain()
    test_command = "python -m pytest" if declares_pytest else test_command
    return Toolchain(setup_script, test_command and prefix + test_command, prefix)


def _format_command(command: str, options: dict[str, Any]) -> str:
    return " ".join([command, *(option for option, is_enabled in options.items() if is_enabled)])


def _detect_node(files: RepositoryFiles) -> Toolchain:
    manifest = _parse_manifest(files.read_text("package.json"), json.loads)
    if not isinstance(manifest, dict):
        return Toolchain()
    locked_managers = [manager for name, manager in _NODE_LOCK_FILES.items() if files.has_file(name)]
    declared_manager = str(manifest.get("packageManager")).partition("@")[0]
    manager = declared_manager if declared_manager in _NODE_LOCK_FILES.values() else [*locked_managers, "npm"][0]
    if manager not in locked_managers:
        setup_script = f"{manager} install"
    elif manager == "yarn" and files.has_file(".yarnrc.yml"):  # Yarn 2 and later.
        setup_script = "yarn install --immutable"
    else:
        setup_script = "npm ci" if manager == "npm" else f"{manager} install --frozen-lockfile"
    script = _get_value(manifest, "scripts", "test")
    if not isinstance(script, str) or not script.strip() or "no test specified" in script:  # From `npm init`.
        return Toolchain(setup_script)
    return Toolchain(setup_script, f"CI=true {manager} run test")  # `CI` disables the watch mode of test runners.


def _detect_rust(files: RepositoryFiles) -> Toolchain:
    if not (manifest := _parse_manifest(files.read_text("Cargo.toml"), tomllib.loads)):
        return Toolchain()
    return Toolchain("cargo fetch", _format_command("cargo test", {"--workspace": "workspace" in manifest}))


def _detect_go(files: RepositoryFiles) -> Toolchain:
    is_module = re.search(r"^module\s", files.read_text("go.mod"), re.MULTILINE)
    return Toolchain("go mod download", "go test ./...") if is_module else Toolchain()


def _has_make_test_target(files: RepositoryFiles) -> bool:
    text = next((files.read_text(name) for name in _MAKEFILE_NAMES if files.has_file(name)), "")
    return any("test" in targets.split() for targets in _MAKE_TARGETS_PATTERN.findall(text))
