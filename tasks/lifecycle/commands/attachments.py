"""An agent attaches one of its files."""

from kandev.core.errors import Conflict
from kandev.core.pubsub import Topic
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor
from tasks.lifecycle.rules.agent_attachments import add_agent_attachment
from tasks.models import Attachment, AttachmentRequest, Run
from tasks.unit_of_work import publish_on_commit


def request_attachment(actor: Actor, path: str) -> AttachmentRequest:
    """Have the runner of a launched agent's turn store the file at `path`."""
    assert actor.task_id
    with lock_task_for_actor(actor.task_id, actor) as task:
        if not (run := Run.objects.filter(task=task.id, session=actor.session_id, status=Run.Status.RUNNING).first()):
            raise Conflict("Your turn has ended, so you cannot attach a file until your next prompt.")
        publish_on_commit(Topic.CONTROL)
        return AttachmentRequest.objects.create(task_id=task.id, run_id=run.id, path=path)


def attach_stored_file(actor: Actor, attachment: Attachment) -> None:
    """For an attached agent, whose own MCP server has stored the file."""
    assert actor.task_id and actor.session_id
    with lock_task_for_actor(actor.task_id, actor) as task:
        add_agent_attachment(task, attachment, actor.session_id, None)
