"""Selecting the attachments that a prompt mentions, and copying them to where its agent can read them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from django.db.models import Max, Q

from tasks.attachments.storage import read_chunks
from tasks.models import Attachment, Run, Task
from tasks.sandbox import files
from workflows.prompts import quote_text, render_prompt_template

MAX_LISTED_COUNT = 50
MAX_FILE_NAME_LENGTH = 80


@dataclass(frozen=True, kw_only=True)
class Delivery:
    attachment: Attachment
    path: Path
    is_inherited: bool  # It belongs to an ancestor.
    is_inline: bool  # The prompt is about it, so it is also sent as a block if the agent accepts one.


def deliver_files(run_id: UUID, directory: Path) -> list[Delivery]:
    """Copy what the run's agent may read into `directory`. Return the attachments that are new to its conversation.

    Call it after the run's prompt is built.
    """
    if not (run := Run.objects.select_related("session").filter(id=run_id).first()):
        return []
    is_first_turn = run.result.get("is_first_turn", True)
    run_numbers = _list_delivered_run_numbers(run)
    finished_runs = Run.objects.filter(task=run.task_id, session=run.session_id, status=Run.Status.DONE)
    previous_turn_at = finished_runs.exclude(id=run.id).aggregate(latest=Max("started_at"))["latest"]
    deliveries = []
    for attachment in _list_readable_attachments(run, is_first_turn):
        path, is_inherited = directory / build_file_name(attachment), attachment.task_id != run.task_id
        _copy_attachment(attachment, path)
        is_new = is_first_turn or not previous_turn_at or (attachment.attached_at or run.created_at) >= previous_turn_at
        if is_inherited:
            is_inline = False
        elif attachment.source == Attachment.Source.MESSAGE:
            is_inline = attachment.run_number in run_numbers
            is_new = is_inline or is_first_turn
        else:
            is_inline = attachment.source == Attachment.Source.TASK
        if is_new:
            deliveries.append(
                Delivery(attachment=attachment, path=path, is_inherited=is_inherited, is_inline=is_inline)
            )
    return deliveries


def _list_delivered_run_numbers(run: Run) -> list[int]:
    """Its own, and that of a cancelled turn which the agent has forgotten, and which the prompt therefore repeats."""
    forgotten_run_id = run.session.metadata.get("forgotten_run_id") if run.session else None
    forgotten_runs = Run.objects.filter(id=forgotten_run_id) if forgotten_run_id else Run.objects.none()
    return [run.number, *forgotten_runs.values_list("number", flat=True)]


def _list_readable_attachments(run: Run, is_first_turn: bool) -> list[Attachment]:
    """Those of the task and its ancestors, except those of messages that are still queued."""
    task_ids = [run.task_id]
    while parent_id := Task.objects.filter(id=task_ids[-1]).values_list("parent", flat=True).first():
        if parent_id in task_ids:
            break
        task_ids.append(parent_id)
    queued_runs = Run.objects.filter(task=run.task_id, ended_at=None).exclude(number=run.number)
    is_omitted = Q(run_number__in=queued_runs.values("number"), run_number__isnull=False)
    if not is_first_turn:  # The agent has the originals.
        is_omitted |= Q(source=Attachment.Source.AGENT)
    return list(Attachment.objects.filter(task__in=task_ids).exclude(is_omitted & Q(task=run.task_id)))


def build_file_name(attachment: Attachment) -> str:
    """It needs no quoting in a shell, and is unique among equal names."""
    name = re.sub(r"[^\w.-]+", "_", attachment.name, flags=re.ASCII)[-MAX_FILE_NAME_LENGTH:]
    return f"{attachment.id.hex[:8]}-{name}"


def _copy_attachment(attachment: Attachment, path: Path) -> None:
    """The copy has the attachment's time, so one that an agent has changed or deleted is written again."""
    timestamp = int(attachment.created_at.timestamp()) - 1
    with suppress(OSError), files.open_file(path) as file:
        metadata = os.fstat(file.fileno())
        if (metadata.st_size, metadata.st_mtime) == (attachment.size, timestamp):
            return
    with files.replace_file(path) as file:
        file.writelines(read_chunks(attachment))
        file.flush()
        os.utime(file.fileno(), (timestamp, timestamp))


def describe_deliveries(deliveries: Iterable[Delivery], inline_ids: Iterable[UUID] = ()) -> str:
    """The text that follows the prompt. `inline_ids` are those of the attachments that are sent as blocks."""
    ordered = sorted(deliveries, key=lambda delivery: (not delivery.is_inline, delivery.is_inherited))
    return render_prompt_template(
        "attachments",
        entries=[(delivery, quote_text(delivery.attachment.name)) for delivery in ordered[:MAX_LISTED_COUNT]],
        omitted=ordered[MAX_LISTED_COUNT:],
        inline_ids=set(inline_ids),
    )
