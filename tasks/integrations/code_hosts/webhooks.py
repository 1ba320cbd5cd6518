"""Verifies webhook deliveries, and extracts what to poll."""

import hmac
import json
from collections.abc import Mapping
from urllib.parse import parse_qs

from tasks.integrations.code_hosts.base import WebhookHint, WebhookSignatureError

_NUMBER_PATHS = ("pull_request.number", "issue.number")
_COMMIT_PATHS = ("sha", "check_run.head_sha", "check_suite.head_sha", "workflow_run.head_sha", "workflow_job.head_sha")


def parse_hub_webhook(headers: Mapping[str, str], body: bytes, secret: str) -> WebhookHint | None:
    """GitHub's format, which Gitea also sends."""
    _verify_header(
        headers, "X-Hub-Signature-256", secret, f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    )
    if body.startswith(b"payload="):  # GitHub's default content type.
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    payload = _parse_json(body)
    if not (repository := _find_value(payload, str, "repository.full_name")):
        return None
    number, commit = _find_value(payload, int, *_NUMBER_PATHS), _find_value(payload, str, *_COMMIT_PATHS)
    return WebhookHint(repository=repository, number=number, commit=commit)


def parse_gitlab_webhook(headers: Mapping[str, str], body: bytes, secret: str) -> WebhookHint | None:
    _verify_header(headers, "X-Gitlab-Token", secret, secret)
    payload = _parse_json(body)
    if not (repository := _find_value(payload, str, "project.path_with_namespace")):
        return None
    is_merge_request = _find_value(payload, str, "object_kind") == "merge_request"
    number = _find_value(payload, int, "object_attributes.iid" if is_merge_request else "merge_request.iid")
    commit = _find_value(payload, str, "object_attributes.sha", "sha")
    return WebhookHint(repository=repository, number=number, commit=commit)


def _verify_header(headers: Mapping[str, str], name: str, secret: str, expected_value: str) -> None:
    value = next((value for key, value in headers.items() if key.lower() == name.lower()), "")
    if not secret or not hmac.compare_digest(value.encode(errors="replace"), expected_value.encode()):
        raise WebhookSignatureError(f"The header {name} does not match the webhook secret")


def _parse_json(body: bytes) -> object:
    try:
        return json.loads(body)
    except ValueError, RecursionError:
        return None


def _find_value[T](payload: object, value_type: type[T], *dotted_paths: str) -> T | None:
    """The value at the first of `dotted_paths` that has one of `value_type`."""
    for dotted_path in dotted_paths:
        value = payload
        for key in dotted_path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, value_type):
            return value
    return None
