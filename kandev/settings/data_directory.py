"""The data directory, and the values that are generated once and stored in it."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path


def open_data_directory() -> Path:
    directory = Path(os.environ.get("KANDEV_DATA_DIR") or user_data_path("kandev-django")).expanduser().resolve()
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o700)
    return directory


def read_or_create_file(path: Path, generate_text: Callable[[], str]) -> str:
    """Return the text of `path`. If it is missing, first create it from `generate_text()`, with mode 0600."""
    if not path.exists():
        # Hard-linking a complete file is atomic, so two concurrent first starts read the same value.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file, suppress(FileExistsError):
            temporary_file.write(generate_text())
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            os.link(temporary_file.name, path)
    return path.read_text().strip()
