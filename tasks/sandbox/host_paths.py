"""The paths of this host that every sandbox can read, and those that none can."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings

from tasks.sandbox.file_cache import cache_until_changed

SYSTEM_PATHS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/gnu/store")
# Version managers put only shims on PATH, and keep the programs here.
_HOME_TOOLCHAINS = (
    *(".rustup", ".local/lib", ".local/share/uv/python", ".local/share/mise", ".config/mise/config.toml"),
    *(".asdf", ".tool-versions", ".volta", ".nvm"),
)
# The parent of a `bin` is a toolchain if it has one of these. Otherwise it may be ~/.cargo, with a registry token.
_PREFIX_MARKERS = ("lib", "libexec", "pkg/tool", "conda-meta", "pyvenv.cfg")
_VERSION_MANAGER_MARKERS = ("versions", "installs", "Cellar")
MAX_SYMLINK_HOPS = 40


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(f"{directory.rstrip('/')}/")


def is_system_path(path: str) -> bool:
    return any(is_within(path, directory) for directory in SYSTEM_PATHS) and not is_within(path, str(Path.home()))


def _find_installation(directory: Path) -> Path:
    """What a program in `directory` needs: its `node_modules`, its installation prefix, or just that directory."""
    if "node_modules" in directory.parts:
        return Path(*directory.parts[: directory.parts.index("node_modules") + 1])
    prefix = directory.parent
    if directory.name not in ("bin", "sbin", "shims") or (Path.home() / ".local").is_relative_to(prefix):
        return directory
    markers = _VERSION_MANAGER_MARKERS + (() if (prefix / ".git").exists() else _PREFIX_MARKERS)
    return prefix if any((prefix / marker).exists() for marker in markers) else directory


def list_program_paths(program: str | Path) -> Iterator[str]:
    """The program, each link on the way to it, and the installation that it belongs to."""
    path = Path(program)
    for _ in range(MAX_SYMLINK_HOPS):
        installation = _find_installation(path.parent)
        yield str(path if installation == path.parent and path.parent.name != "node_modules" else installation)
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))


@cache_until_changed
def list_toolchain_paths(search_path: str) -> tuple[tuple[str, ...], list[Path]]:
    """What the programs in `search_path`, a value of PATH, need outside the system's directories."""
    home, paths = Path.home(), list[str]()
    directories = [Path(entry) for entry in search_path.split(os.pathsep) if entry.startswith("/")]
    directories = [path for path in directories if not home.is_relative_to(path) and path.parent.parent != path.parent]
    directories = [path for path in directories if path != Path("/usr/bin")]  # A package manager owns its links.
    for directory in directories:
        with suppress(OSError), os.scandir(directory) as entries:
            paths.append(str(_find_installation(directory)))
            paths += (path for entry in entries if entry.is_symlink() for path in list_program_paths(entry.path))
    paths += (str(home / name) for name in _HOME_TOOLCHAINS if (home / name).exists())
    return tuple(path for path in dict.fromkeys(paths) if not is_system_path(path)), [home, *directories]


@cache
def list_interpreter_paths() -> tuple[str, ...]:
    """What the launcher needs."""
    return (*list_program_paths(Path(sys.executable).resolve()), sys.base_prefix)


@cache_until_changed
def list_secret_paths(data_directory: str) -> tuple[tuple[str, ...], list[str]]:
    """The server's own files, and what in /etc is not for every user, such as the server's environment file."""
    database = settings.DATABASES["default"]
    paths = [data_directory]
    if "sqlite" in database["ENGINE"]:
        paths += (f"{Path(database['NAME']).absolute()}{suffix}" for suffix in ("", "-wal", "-shm"))
    for directory, subdirectory_names, file_names in Path("/etc").resolve().walk():
        for name in (*subdirectory_names, *file_names):
            with suppress(OSError):
                path = f"{directory}/{name}"
                if not os.lstat(path).st_mode & (stat.S_IROTH | stat.S_IXOTH) and os.access(path, os.R_OK):
                    paths.append(path)
    return tuple(paths), ["/etc"]
