"""Installs with pip, uv and pipx, each into an empty environment outside the checkout."""

import http.cookiejar
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from kandev.core.tokens import USER_TOKEN_PREFIX

CHECKOUT = Path(__file__).parents[2]
CONSTRAINTS = CHECKOUT / "constraints.txt"
PYTHONS = os.environ.get("PYTHONS", sys.executable).split()


def build_wheel(output_directory):
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", output_directory, CHECKOUT], check=True, capture_output=True
    )
    return next(output_directory.glob("*.whl"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_serves_its_pages_with_their_static_files(tmp_path, source, python):
    subprocess.run([python, "-m", "venv", tmp_path / "env"], check=True)
    package = build_wheel(tmp_path / "dist") if source == "wheel" else f"git+file://{CHECKOUT}"
    options = ["--quiet", "--no-compile", "--constraint", CONSTRAINTS]  # The demo imports few of the modules.
    subprocess.run([tmp_path / "env/bin/pip", "install", *options, package], check=True)
    command = [tmp_path / "env/bin/kandev-manage", "demo", "--keep"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line.split()[-1] for line in demo.stdout if line.startswith("Sign in"))
            site = link.partition("/login")[0]
            cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
            browser = urllib.request.build_opener(cookies, urllib.request.ProxyHandler({}))
            pages = {link: "Needs you", f"{site}/admin/": "Workflows", f"{site}/api/v1/docs": "<"}
            for url, expected_text in pages.items():
                page = browser.open(url).read().decode()
                assert expected_text in page
                files = set(re.findall(r'(?:href|src)="(/static/[^"]+)"', page))
                assert files
                assert all(browser.open(site + path).status == 200 for path in files)
        finally:
            demo.terminate()
    assert demo.returncode == 0


@pytest.mark.timeout(900)
@pytest.mark.parametrize("installer", ["uv tool install", "pipx install"])
def test_a_tool_install_of_a_clone_provides_a_working_command(tmp_path, installer):
    clone, bin_directory = tmp_path / "clone", tmp_path / "bin"
    subprocess.run(["git", "clone", "--quiet", CHECKOUT, clone], check=True)
    install_environment = {
        **os.environ,
        "UV_TOOL_DIR": tmp_path / "uv",
        "UV_TOOL_BIN_DIR": bin_directory,
        "UV_CONSTRAINT": CONSTRAINTS,
        "PIPX_HOME": tmp_path / "pipx",
        "PIPX_BIN_DIR": bin_directory,
        "PIPX_MAN_DIR": tmp_path / "man",
        "PIP_CONSTRAINT": CONSTRAINTS,
    }
    install_command = [sys.executable, "-m", *installer.split(), "--python", sys.executable, clone]
    subprocess.run(install_command, env=install_environment, cwd=tmp_path, check=True)
    shutil.rmtree(clone)  # The installed command must not depend on the clone.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    output = subprocess.check_output(
        [bin_directory / "kandev-manage", "token"], env=environment, cwd=tmp_path, text=True
    )
    assert output.startswith(USER_TOKEN_PREFIX)
