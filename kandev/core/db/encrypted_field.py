"""A model field for secrets: encrypted in the database, and masked in output by `kandev.core.masking`."""

import base64
import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import InterfaceError, OperationalError, models
from django.db.models.query_utils import DeferredAttribute
lazy from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from kandev.core import masking, thread_pool
from kandev.core.errors import Conflict

RELOAD_SECONDS = 1.0
_next_reload_time = 0.0


class UnreadableSecretError(Conflict):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The secret {name} cannot be decrypted with the keys of the host {settings.KANDEV_HOST}. Add the line of "
            "the file `encryption-key` in the data directory that saved it to this host's file, or to "
            "KANDEV_ENCRYPTION_KEY, and restart. If that key is lost, enter the secret again."
        )


@dataclass(frozen=True)
class Ciphertext:
    token: str


@lru_cache
def _build_cipher(keys: tuple[str, ...]) -> MultiFernet:
    return MultiFernet([Fernet(base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest())) for key in keys])


def get_cipher() -> MultiFernet:
    return _build_cipher(settings.KANDEV_ENCRYPTION_KEYS)


@lru_cache(maxsize=4096)
def _decrypt_token(token: str, keys: tuple[str, ...]) -> str:
    return _build_cipher(keys).decrypt(token).decode()


def _decrypt_secret(name: str, secret: Any) -> Any:
    if not isinstance(secret, Ciphertext):
        return secret
    try:
        plaintext = _decrypt_token(secret.token, settings.KANDEV_ENCRYPTION_KEYS)
    except InvalidToken:
        raise UnreadableSecretError(name) from None
    masking.register_secret(name, plaintext)
    return plaintext


def _encrypt_secret(name: str, secret: Any) -> str:
    """A `Ciphertext` is encrypted again with the first key, or kept as it is if no key decrypts it."""
    try:
        plaintext = _decrypt_secret(name, secret)
    except UnreadableSecretError:
        return str(secret.token)
    masking.register_secret(name, plaintext)
    return get_cipher().encrypt(plaintext.encode()).decode()


class _DecryptingAttribute(DeferredAttribute):
    """Decrypts on access, not on load, so that a missing key fails only the code that needs the secret."""

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if instance is None:
            return self
        field: Any = self.field
        value = vars(instance)[field.attname] = field.decrypt_value(super().__get__(instance, cls))
        return value

    def __set__(self, instance: models.Model, value: Any) -> None:
        vars(instance)[self.field.attname] = value


class EncryptedField(models.Field[Any, Any]):
    """Holds a string, or a dict of strings whose keys are not secret. An empty string or dict is stored as it is.

    Reading the attribute returns the plaintext, or raises `UnreadableSecretError`. `values()` and `vars(row)` need no
    key: they have the dict's keys, and may have a `Ciphertext` for each secret. No form includes the field.
    """

    descriptor_class = _DecryptingAttribute

    def __init__(self, *args: Any, **options: Any) -> None:
        options.update(editable=False, blank=True)
        super().__init__(*args, **options)

    def deconstruct(self) -> Any:
        name, path, args, options = super().deconstruct()
        return name, path, args, {key: value for key, value in options.items() if key not in ("editable", "blank")}

    def get_internal_type(self) -> str:
        return "TextField"

    def get_lookup(self, lookup_name: str) -> None:
        """No filter can match a ciphertext, and `get_prep_value` would register the filter's value for masking."""

    def map_secrets(self, function: Callable[[str, Any], Any], value: Any) -> Any:
        """Replace each secret in `value` with `function(name, secret)`."""
        if isinstance(value, dict):
            return {name: function(name, secret) for name, secret in value.items()}
        return value and function(self.name, value)

    def decrypt_value(self, value: Any) -> Any:
        return self.map_secrets(_decrypt_secret, value)

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return value and self.map_secrets(lambda _, token: Ciphertext(token), json.loads(value))

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(self.map_secrets(_encrypt_secret, value))

    def pre_save(self, model_instance: models.Model, add: bool) -> Any:
        return self.value_from_object(model_instance)

    def value_from_object(self, obj: models.Model) -> Any:
        return DeferredAttribute(self).__get__(obj)

    def value_to_string(self, obj: models.Model) -> Any:
        """For `dumpdata`. The list distinguishes the stored form from a plaintext in `to_python`."""
        return [self.get_prep_value(self.value_from_object(obj))]

    def to_python(self, value: Any) -> Any:
        return self.from_db_value(value[0]) if isinstance(value, list) else value


def register_stored_secrets() -> list[str]:
    """Register every stored secret for masking. Return a description of each one that this host cannot decrypt."""
    global _next_reload_time
    unreadable_secrets = []
    for model in apps.get_models():
        for field in (field for field in model._meta.fields if isinstance(field, EncryptedField)):
            for row_id, value in model._base_manager.order_by().values_list("pk", field.name):
                for name, secret in value.items() if isinstance(value, dict) else [(field.name, value)]:
                    try:
                        _decrypt_secret(name, secret)
                    except UnreadableSecretError:
                        row = model._base_manager.filter(pk=row_id).first()
                        unreadable_secrets.append(f'{name} of the {model._meta.verbose_name} "{row}"')
    _next_reload_time = time.monotonic() + RELOAD_SECONDS
    return unreadable_secrets


def is_reload_due() -> bool:
    """Whether to call `register_stored_secrets` before output is read: another process may have saved a secret."""
    return time.monotonic() >= _next_reload_time


async def reload_stored_secrets() -> None:
    if is_reload_due():
        with suppress(InterfaceError, OperationalError):  # An outage must not fail a run. Known secrets stay masked.
            await thread_pool.run_in_database_thread(register_stored_secrets)
