"""The keys with which `kandev.core.db.encrypted_field` encrypts secrets."""

import hmac
from pathlib import Path

from kandev.settings.data_directory import read_or_create_file

KEY_FILE_NAME = "encryption-key"


def load_encryption_keys(data_directory: Path, secret_key: str, configured_keys: str) -> tuple[str, ...]:
    """The first key encrypts, and each one decrypts. `configured_keys` is separated by commas or whitespace.

    The default key is derived from `secret_key`, so that the hosts of one database agree on it. It is stored, so that
    it survives a change of `secret_key`.
    """
    derived_key = hmac.digest(secret_key.encode(), b"kandev encryption key", "sha256").hex()
    keys, path = configured_keys.replace(",", " ").split(), data_directory / KEY_FILE_NAME
    if path.exists() or not keys:
        keys += read_or_create_file(path, lambda: f"{derived_key}\n").split()
    return tuple(dict.fromkeys([*keys, derived_key]))
