"""Adding an agent's stored file to its task and to its conversation."""

from uuid import UUID

from kandev.core.pubsub import get_messages_topic
from tasks.lifecycle.store.attachments import link_attachments
from tasks.models import Attachment, Message, Task
from tasks.unit_of_work import publish_on_commit


def add_agent_attachment(task: Task, attachment: Attachment, session_id: UUID, run_id: UUID | None) -> None:
    link_attachments(task, [attachment], Attachment.Source.AGENT)
    Message.objects.create(
        task_id=task.id,
        session_id=session_id,
        run_id=run_id,
        role=Message.Role.ATTACHMENT,
        content=attachment.name,
        data={"attachment_id": str(attachment.id), "mime_type": attachment.mime_type, "size": attachment.size},
    )
    publish_on_commit(get_messages_topic(task.workspace_id))
