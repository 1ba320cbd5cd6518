"""`manage.py demo`, with git as the oracle."""

import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from tests.factories import run_git
from tests.support.server import MANAGE_PY


@pytest.mark.slow
@pytest.mark.database_independent
def test_demo_ends_with_the_checked_work_on_main():
    with subprocess.Popen([sys.executable, MANAGE_PY, "demo", "--keep"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = "".join(takewhile(lambda line: not line.startswith("Sign in"), demo.stdout))
            assert "Queued for merging." in output and "has landed on main in " in output
            repository = Path(output.rpartition("has landed on main in ")[2].strip())

            modules = {f"{prefix}{name}.py" for prefix in ("", "test_") for name in ("shout", "count", "slug")}
            assert set(run_git(repository, "ls-tree", "--name-only", "main").split()) == {"README.md", *modules}
            assert run_git(repository, "branch", "--no-merged", "main") == ""
            assert run_git(repository, "status", "--short", "--branch") == "## main"
            tests = subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=repository, capture_output=True)
            assert (tests.returncode, b"Ran 3 tests" in tests.stderr) == (0, True)
        finally:
            demo.terminate()
    assert (demo.returncode, repository.exists()) == (0, False)
