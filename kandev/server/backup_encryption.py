"""Encrypting the backup of a database whose secrets an earlier release stored as plaintext."""

from pathlib import Path

from django.core.management import CommandError
lazy from cryptography.fernet import InvalidToken

from kandev.core.db.encrypted_field import get_cipher

CHUNK_BYTES = 2**20
SUFFIX = ".encrypted"


def list_encrypted_files(directory: Path) -> list[Path]:
    return list(directory.glob(f"kandev.*{SUFFIX}"))


def encrypt_file(path: Path) -> None:
    """Replace `path` with a file that has one Fernet token per line. The last one is of an empty chunk."""
    with path.open("rb") as source, path.with_name(path.name + SUFFIX).open("wb") as destination:
        while chunk := source.read(CHUNK_BYTES):
            destination.write(get_cipher().encrypt(chunk) + b"\n")
        destination.write(get_cipher().encrypt(b"") + b"\n")
    path.unlink()


def decrypt_file(path: Path) -> None:
    """Replace `path` with the file from which `encrypt_file` made it."""
    partial_path, chunk = path.with_suffix(".partial"), None
    try:
        with path.open("rb") as source, partial_path.open("wb") as destination:
            for line in source:
                destination.write(chunk := get_cipher().decrypt(line.strip()))
        if chunk != b"":
            raise InvalidToken
    except InvalidToken:
        partial_path.unlink()
        raise CommandError(
            f"{path} is damaged, or has another key. Set KANDEV_DATA_DIR and KANDEV_ENCRYPTION_KEY to the values "
            "of the server that wrote it."
        ) from None
    partial_path.replace(path.with_suffix(""))
    path.unlink()
