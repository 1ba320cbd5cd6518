"""Storing a file that an agent names. It must be in a directory that the agent can write, and no link is followed."""

import errno
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from django.conf import settings

from kandev.core.errors import ValidationFailed
from kandev.core.masking import mask_secrets
from tasks.attachments import storage
from tasks.attachments.content_types import TEXT_MIME_TYPE, detect_content_type
from tasks.confinement import Confinement
from tasks.models import Attachment
from tasks.sandbox import files
from tasks.sandbox.file_policy import list_writable_directories


def store_agent_file(path_text: str, confinement: Confinement, private_mounts: Mapping[Path, Path]) -> Attachment:
    """Create an unused upload. `private_mounts` has this host's path of each directory that only the sandbox has."""
    path = _resolve_path(path_text, confinement)
    try:
        with (
            _open_writable_file(path, confinement, private_mounts) as file,
            SpooledTemporaryFile(storage.CHUNK_BYTES, dir=str(settings.DATA_DIR)) as snapshot,
        ):
            _copy_masked(file, snapshot)
            return storage.store_file(snapshot, mask_secrets(path.name), None)
    except OSError as error:
        is_link = error.errno in (errno.ELOOP, errno.ENOTDIR)
        reason = "It is, or is reached through, a link or a file. Pass its real path" if is_link else error.strerror
        raise ValidationFailed(f"path: {path_text} cannot be attached. {reason}.", "path") from None


def _resolve_path(path_text: str, confinement: Confinement) -> Path:
    if path_text.startswith("~/"):
        home_directory = confinement.home_directory if confinement.settings.enabled else Path.home()
        path_text = f"{home_directory}/{path_text[2:]}"
    return Path(os.path.normpath(confinement.roots[0] / path_text))


def _open_writable_file(path: Path, confinement: Confinement, private_mounts: Mapping[Path, Path]) -> IO[bytes]:
    def open_below(root: Path, relative_path: Path) -> IO[bytes]:
        return files.open_file(replace(confinement, roots=(root,)).mark_path(root / relative_path))

    for root in list_writable_directories(confinement, path):
        return open_below(root, path.relative_to(root))
    for mount_point, root in private_mounts.items():
        if mount_point in path.parents:
            file = open_below(root, path.relative_to(mount_point))
            if os.fstat(file.fileno()).st_dev == root.stat().st_dev:  # Otherwise it is in a read-only mount.
                return file
            file.close()
    raise PermissionError(errno.EACCES, "It is outside the directories that your task can write")


def _copy_masked(file: IO[bytes], destination: IO[bytes]) -> None:
    """The agent may still be writing `file`, so the limit also applies to the bytes that are read."""
    storage.validate_file_size(os.fstat(file.fileno()).st_size)
    is_text = detect_content_type(file).mime_type == TEXT_MIME_TYPE
    while content := file.read(storage.CHUNK_BYTES):
        if is_text:
            content += file.readline(storage.CHUNK_BYTES)  # So that no secret spans two reads.
            content = mask_secrets(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        destination.write(content)
        storage.validate_file_size(destination.tell())
