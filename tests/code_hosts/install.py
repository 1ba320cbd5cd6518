"""Installs Gitea and GitHub's published API descriptions under ~/.cache, on first use."""

import subprocess
from pathlib import Path

from filelock import FileLock

CACHE_DIRECTORY = Path.home() / ".cache" / "kandev-django"
GITEA_VERSION = "1.25.5"
OCTOKIT_VERSIONS = {"openapi": "24.0.0", "openapi-webhooks": "12.1.0", "graphql-schema": "16.0.0"}


def install_gitea():
    """Return the executable. It uses the system's git."""
    prefix = CACHE_DIRECTORY / f"gitea-{GITEA_VERSION}"
    options = ["--quiet", "--yes", "--no-deps", "--prefix", prefix, "--override-channels", "-c", "conda-forge"]
    _run_once(prefix, ["micromamba", "create", *options, f"gitea={GITEA_VERSION}"])
    return prefix / "bin" / "gitea"


def install_octokit():
    """Return the directory that contains the packages."""
    prefix = CACHE_DIRECTORY / "-".join(["octokit", *OCTOKIT_VERSIONS.values()])
    packages = [f"@octokit/{name}@{version}" for name, version in OCTOKIT_VERSIONS.items()]
    _run_once(prefix, ["npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund", *packages])
    return prefix / "node_modules" / "@octokit"


def _run_once(prefix, command):
    """The marker is written after the command succeeds, so that an interrupted installation is repeated."""
    with FileLock(f"{prefix}.lock"):
        if not (marker := prefix / "installed").exists():
            subprocess.run(command, check=True)
            marker.touch()


if __name__ == "__main__":
    install_gitea()
    install_octokit()
