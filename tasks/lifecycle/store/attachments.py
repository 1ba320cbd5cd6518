"""Linking uploads to a task. `tasks.attachments` stores their content beforehand, outside the workspace's lock."""

from collections.abc import Sequence
from uuid import UUID, uuid4

from django.db.models import Count, Q, Sum
from django.utils import timezone

from kandev.core.errors import Conflict, TooLarge, ValidationFailed
from tasks.actor import Actor
from tasks.models import Attachment, Run, Task
from tasks.models.attachment import MAX_ATTACHMENT_BYTES, AttachmentChunk

# Per task, once for its users and once for its agents.
MAX_TASK_COUNT = 200
MAX_TASK_BYTES = 2**30


def link_uploads(task: Task, actor: Actor, attachment_ids: Sequence[UUID], run: Run | None = None) -> None:
    """Give the actor's unused uploads to the message `run`, or else to the task's description, whose own may repeat."""
    is_usable = Q(task=None, uploader=actor.user.pk) if actor.user else Q(pk__in=())
    if not run:
        is_usable |= Q(task=task.id, source=Attachment.Source.TASK)
    attachments = list(Attachment.objects.select_for_update().filter(is_usable, id__in=attachment_ids))
    if missing_ids := set(attachment_ids) - {attachment.id for attachment in attachments}:
        message = f"attachments: {min(missing_ids)} is not an unused upload of yours. Upload the file again."
        raise ValidationFailed(message, "attachments")
    if sum(attachment.size for attachment in attachments) > MAX_ATTACHMENT_BYTES:
        message = f"attachments: together they exceed {MAX_ATTACHMENT_BYTES // 2**20} MiB. Remove some."
        raise TooLarge(message, "attachments")
    if uploads := [attachment for attachment in attachments if not attachment.task_id]:
        source = Attachment.Source.MESSAGE if run else Attachment.Source.TASK
        link_attachments(task, uploads, source, run.number if run else None)


def copy_description_attachments(source: Task, task: Task) -> None:
    """Each task has its own copy, so that either can be deleted."""
    originals = Attachment.objects.filter(task=source.id, source=Attachment.Source.TASK)
    for values in originals.values() if source.may_have_attachments else ():
        copy = Attachment.objects.create(**{**values, "id": uuid4(), "task_id": task.id})
        chunks = AttachmentChunk.objects.filter(attachment=values["id"])
        for offset in list(chunks.values_list("offset", flat=True)):
            copy.chunks.create(offset=offset, content=chunks.get(offset=offset).content)
        mark_tree(task)


def replace_uploads(task: Task, actor: Actor, attachment_ids: Sequence[UUID]) -> bool:
    """Make `attachment_ids` the attachments of the task's description. Return whether that changed them."""
    current = Attachment.objects.filter(task=task.id, source=Attachment.Source.TASK)
    if set(current.values_list("id", flat=True)) == set(attachment_ids):
        return False
    current.exclude(id__in=attachment_ids).delete()
    link_uploads(task, actor, attachment_ids)
    return True


def link_attachments(
    task: Task, attachments: Sequence[Attachment], source: Attachment.Source, run_number: int | None = None
) -> None:
    is_from_agent = Q(source=Attachment.Source.AGENT)
    counted = Attachment.objects.filter(is_from_agent if source == Attachment.Source.AGENT else ~is_from_agent)
    usage = counted.filter(task=task.id).aggregate(count=Count("id"), size=Sum("size", default=0))
    added_bytes = sum(attachment.size for attachment in attachments)
    if usage["count"] + len(attachments) > MAX_TASK_COUNT or usage["size"] + added_bytes > MAX_TASK_BYTES:
        raise Conflict(f"The task's attachments would exceed {MAX_TASK_COUNT} files or {MAX_TASK_BYTES // 2**20} MiB.")
    rows = Attachment.objects.filter(id__in=[attachment.id for attachment in attachments])
    rows.update(task=task.id, source=source, run_number=run_number, attached_at=timezone.now())
    mark_tree(task)


def mark_tree(task: Task) -> None:
    """Set `may_have_attachments` on each task of the tree, which includes every descendant."""
    task.may_have_attachments = True
    Task.objects.filter(root_id=task.root_id, may_have_attachments=False).update(may_have_attachments=True)


def move_to_run(task: Task, old_runs: Sequence[Run], run: Run) -> None:
    """`run` carries the text of the parked messages `old_runs`."""
    if old_runs and task.may_have_attachments:
        numbers = [old_run.number for old_run in old_runs]
        Attachment.objects.filter(task=task.id, run_number__in=numbers).update(run_number=run.number)
