"""Writing a task's documents."""

from uuid import UUID

from kandev.core.errors import Conflict
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor, require_unarchived
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Task, TaskDocument

MAX_DOCUMENTS_PER_TASK = 100


def write_document(task: Task | UUID, actor: Actor, key: str, *, content: str, title: str = "") -> TaskDocument:
    """Create or replace the document `key`. An empty `title` keeps the stored one, and defaults to `key`."""
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        require_unarchived(task)
        if not (document := task.documents.filter(key=key).first()):
            if task.documents.count() >= MAX_DOCUMENTS_PER_TASK:
                message = f"A task has {MAX_DOCUMENTS_PER_TASK} documents at most. Use an existing document_key."
                raise Conflict(message, "document_key")
            document = TaskDocument(task_id=task.id, key=key, title=key)
        title = title.strip() or document.title
        if (document.title, document.content) != (title, content):  # A repeated call has no effect.
            document.title, document.content, document.author = title, content, actor.name
            document.save()
            record_event(task, EventKind.DOCUMENT_SAVED, f'The document "{key}" was saved.', key=key)
    return document
