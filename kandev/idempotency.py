"""Makes every form of the board and the admin idempotent: a repeated POST gets the first response, and has no effect.

A submission is identified by its user, URL, fields and idempotency key. forms.js sends the key as a header. For a
plain HTML form it is the `{% csrf_token %}` field, which Django masks differently in each rendered page.

The `Submission` row is inserted before the view's first write, in the same transaction. So the view may do I/O outside
its transaction, a crash cannot separate the row from the effects, and the primary key stops a concurrent duplicate.
"""

import base64
import hashlib
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import orjson
from cryptography.fernet import Fernet
from django.contrib import messages
from django.db import connection, transaction
from django.http import HttpRequest, HttpResponse
from django.template.response import SimpleTemplateResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.deprecation import MiddlewareMixin

from kandev.core.versions import VERSION_FIELD
from kandev.models import Submission
from workflows.admin.middleware import build_invalid_parameter_response

RETENTION = timedelta(days=7)
RESPONSE_TIMEOUT = timedelta(seconds=10)  # How long after the first request's write a duplicate waits for its response.
POLL_INTERVAL_SECONDS = 0.05
REPLAY_MESSAGE = "That was already done, so it was not repeated."
_WRITE_KEYWORDS = ("INSERT", "UPDATE", "DELETE")


class _DuplicateSubmissionError(BaseException):
    """Aborts the view, because a concurrent request has committed the same submission. No view may catch it."""


class IdempotencyMiddleware(MiddlewareMixin):
    """It calls the view itself, so it must follow every middleware that has a `process_view`."""

    def process_view(
        self, request: HttpRequest, view: Callable[..., HttpResponse], args: Any, kwargs: Any
    ) -> HttpResponse | None:
        if request.method != "POST" or request.path.startswith("/api/") or not request.user.is_authenticated:
            return None
        if not (key := request.headers.get("Idempotency-Key") or request.POST.get("csrfmiddlewaretoken")):
            return None
        recorder = _SubmissionRecorder(_hash_request(request, key))
        if not recorder.is_duplicate():
            try:
                with connection.execute_wrapper(recorder.execute_statement):
                    response = view(request, *args, **kwargs)
            except _DuplicateSubmissionError:
                pass
            except Exception as error:  # Django calls no `process_exception` for an error in `process_view`.
                if error_response := build_invalid_parameter_response(request, error):
                    return error_response
                raise
            else:
                if not recorder.is_duplicate():  # A concurrent duplicate may be refused as stale before it writes.
                    return recorder.save_response(response)
        return _replay_response(request, recorder)


def _hash_request(request: HttpRequest, key: str) -> str:
    """Input that was edited after a lost response is a new submission. A refreshed version or CSRF token is not."""
    fields = sorted(item for item in request.POST.lists() if item[0] not in ("csrfmiddlewaretoken", VERSION_FIELD))
    digest = hashlib.sha256(ascii((request.user.pk, request.get_full_path(), key, fields)).encode())
    for _, files in request.FILES.lists():
        for file in files:
            for chunk in file.chunks():
                digest.update(chunk)
            file.seek(0)
    return digest.hexdigest()


class _SubmissionRecorder:
    def __init__(self, request_hash: str) -> None:
        self.submission_id = salted_hmac("kandev.submission.id", request_hash, algorithm="sha256").hexdigest()
        self.request_id = uuid.uuid4()
        self.rows = Submission.objects.filter(id=self.submission_id)
        # A response may show a new token. The key derives from the request, so the database alone cannot reveal it.
        secret = salted_hmac("kandev.submission.response", request_hash, algorithm="sha256").digest()
        self.cipher = Fernet(base64.urlsafe_b64encode(secret))
        self._insert_block: transaction.Atomic | None = None  # The row may have been rolled back once this has ended.
        self._is_inserting = False

    def is_duplicate(self) -> bool:
        return self.rows.exclude(request_id=self.request_id).exists()

    def execute_statement(self, execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        is_write = sql.lstrip()[:6].upper() in _WRITE_KEYWORDS
        if is_write and not self._is_inserting and self._insert_block not in connection.atomic_blocks:
            self._insert_row()
        return execute(sql, *arguments)

    def _insert_row(self) -> None:
        self._is_inserting = True
        try:
            row, _ = Submission.objects.get_or_create(id=self.submission_id, defaults={"request_id": self.request_id})
        finally:
            self._is_inserting = False
        if row.request_id != self.request_id:
            raise _DuplicateSubmissionError
        self._insert_block = connection.atomic_blocks[-1] if connection.atomic_blocks else None

    def save_response(self, response: HttpResponse) -> HttpResponse:
        """A submission that committed no write, or was refused, is not remembered, and can be tried again."""
        own_rows = self.rows.filter(request_id=self.request_id)
        if not own_rows.exists():
            return response
        if isinstance(response, SimpleTemplateResponse):
            response.render()
        with transaction.atomic():
            if response.status_code >= 400:
                own_rows.delete()
            else:
                own_rows.update(encrypted_response=self.cipher.encrypt(_serialize_response(response)))
            Submission.objects.filter(created_at__lt=timezone.now() - RETENTION).delete()
        return response

    def wait_for_response(self) -> HttpResponse | None:
        """None if the first request was refused, or ended without a response."""
        while row := self.rows.first():
            if row.encrypted_response:
                return _deserialize_response(self.cipher.decrypt(bytes(row.encrypted_response)))
            if timezone.now() > row.created_at + RESPONSE_TIMEOUT:
                break
            time.sleep(POLL_INTERVAL_SECONDS)
        return None


def _replay_response(request: HttpRequest, recorder: _SubmissionRecorder) -> HttpResponse:
    if not (response := recorder.wait_for_response()):
        text = "That was already submitted, but its result is unknown. Reload the page to see it."
        return HttpResponse(text, content_type="text/plain; charset=utf-8", status=409)
    response["Idempotent-Replayed"] = "true"
    if response.get("Location", "").startswith("/admin/"):
        messages.info(request, REPLAY_MESSAGE)  # The first response's message was in its cookie, which may be lost.
    return response


def _serialize_response(response: HttpResponse) -> bytes:
    return orjson.dumps(
        {
            "status": response.status_code,
            "headers": dict(response.items()),
            "content": base64.b64encode(response.content).decode(),
            "csp": getattr(response, "_csp_config", None),  # Set by `csp_override`.
        }
    )


def _deserialize_response(data: bytes) -> HttpResponse:
    values = orjson.loads(data)
    response = HttpResponse(base64.b64decode(values["content"]), status=values["status"], headers=values["headers"])
    if values["csp"] is not None:
        response._csp_config = values["csp"]  # type: ignore[attr-defined]
    return response
