"""Writing and reading the content of attachments, one chunk per statement, and the quota of unused uploads."""

import os
import unicodedata
from collections.abc import Iterator
from datetime import timedelta
from pathlib import PurePosixPath
from typing import IO
from uuid import UUID

from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models import Count, Sum
from django.utils import timezone

from kandev.core.errors import Conflict, NotFound, TooLarge
from kandev.core.text import truncate_text
from kandev.core.types import MAX_NAME
from tasks.attachments.content_types import detect_content_type
from tasks.models import Attachment, AttachmentChunk
from tasks.models.attachment import MAX_ATTACHMENT_BYTES

CHUNK_BYTES = 2**18
MAX_UNUSED_COUNT = 100  # Per user.
MAX_UNUSED_BYTES = 300 * 2**20
UNUSED_RETENTION = timedelta(hours=24)
MAX_SUFFIX_LENGTH = 16


def validate_file_size(byte_count: int) -> None:
    if byte_count > MAX_ATTACHMENT_BYTES:
        raise TooLarge(f"The file exceeds the limit of {MAX_ATTACHMENT_BYTES // 2**20} MiB. Attach a part of it.")


def validate_quota(user: User, byte_count: int) -> None:
    """Raise `Conflict` if another upload of `byte_count` bytes would exceed the quota of `user`."""
    usage = Attachment.objects.filter(uploader=user, task=None).aggregate(count=Count("id"), size=Sum("size"))
    if usage["count"] >= MAX_UNUSED_COUNT or (usage["size"] or 0) + byte_count > MAX_UNUSED_BYTES:
        raise Conflict(
            f"Your unused uploads would exceed {MAX_UNUSED_COUNT} files or {MAX_UNUSED_BYTES // 2**20} MiB. "
            "Attach or delete some. Each expires 24 hours after its upload."
        )


def store_file(file: IO[bytes], name: str, uploader: User | None) -> Attachment:
    """Create an unused upload. Each chunk is a transaction, so that SQLite's write lock is held briefly."""
    validate_file_size(size := file.seek(0, os.SEEK_END))
    attachment = Attachment(uploader=uploader, name=clean_name(name), size=size, **detect_content_type(file)._asdict())
    with transaction.atomic():
        if uploader:  # The lock serializes the quota checks of concurrent uploads.
            validate_quota(User.objects.select_for_update(no_key=True).get(pk=uploader.pk), size)
        attachment.save(force_insert=True)
    try:
        for offset in range(0, size, CHUNK_BYTES):
            with transaction.atomic():
                AttachmentChunk.objects.create(attachment=attachment, offset=offset, content=file.read(CHUNK_BYTES))
    except IntegrityError:
        raise Conflict("The upload was deleted before it was complete. Upload the file again.") from None
    return attachment


def clean_name(name: str) -> str:
    """Replace control characters, such as a line break or a right-to-left override. A long name keeps its suffix."""
    name = "".join("\ufffd" if unicodedata.category(part) in ("Cc", "Cf", "Cs", "Zl", "Zp") else part for part in name)
    if len(name) > MAX_NAME:
        suffix = PurePosixPath(name).suffix[:MAX_SUFFIX_LENGTH]
        name = truncate_text(name, MAX_NAME - len(suffix)) + suffix
    return name.strip() or "attachment"


def read_chunks(attachment: Attachment) -> Iterator[bytes]:
    """Raises `NotFound` if the attachment is deleted meanwhile."""
    offset = 0
    while offset < attachment.size:
        if not (contents := list(attachment.chunks.filter(offset=offset).values_list("content", flat=True))):
            raise NotFound(f"There is no attachment {attachment.id}.")
        yield bytes(contents[0])
        offset += len(contents[0])


def delete_unused_upload(attachment_id: UUID) -> bool:
    """Return false if it has a task. The row lock excludes a transaction that is attaching it."""
    with transaction.atomic():
        if attachment := Attachment.objects.select_for_update().filter(id=attachment_id, task=None).first():
            attachment.delete()
    return attachment is not None


def prune_unused_uploads() -> None:
    """These include the partial uploads that a crash has left."""
    expired = Attachment.objects.filter(task=None, created_at__lt=timezone.now() - UNUSED_RETENTION)
    for attachment_id in list(expired.values_list("id", flat=True)):
        delete_unused_upload(attachment_id)
