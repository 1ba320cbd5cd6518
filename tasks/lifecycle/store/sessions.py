"""Loading and updating a task's sessions."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query
from kandev.core.pubsub import Topic, get_messages_topic
from tasks.models import Message, Run, SessionState, Task, TaskSession
from tasks.unit_of_work import get_unit_of_work, publish_on_commit


@compiled_query
def _select_session(session_id: UUID) -> QuerySet[TaskSession]:
    return TaskSession.objects.filter(id=session_id).order_by()


def find_session(session_id: UUID | None) -> TaskSession | None:
    if not session_id:
        return None
    sessions = get_unit_of_work().get_rows(TaskSession)
    if session_id not in sessions:
        sessions.update((session.id, session) for session in _select_session(session_id))
    return sessions.get(session_id)


def get_run_session(run: Run) -> TaskSession:
    session = find_session(run.session_id)
    assert session, "A turn's session is deleted only with its task."
    return session


def get_primary_session(task: Task) -> TaskSession | None:
    return find_session(task.primary_session_id)


def get_live_session(task: Task) -> TaskSession | None:
    """The primary session, unless it has ended."""
    session = get_primary_session(task)
    return session if session and not session.has_ended else None


def get_attached_session(task: Task) -> TaskSession | None:
    session = get_live_session(task)
    return session if session and session.is_attached else None


def insert_session(task: Task, **fields: Any) -> TaskSession:
    session = TaskSession.objects.create(task_id=task.id, **fields)
    get_unit_of_work().get_rows(TaskSession)[session.id] = session
    return session


def update_session(session: TaskSession, **fields: Any) -> None:
    changed_names = [name for name, value in fields.items() if getattr(session, name) != value]
    for name in changed_names:
        setattr(session, name, fields[name])
    session.save(update_fields=changed_names)


def update_session_metadata(session: TaskSession, **values: Any) -> None:
    update_session(session, metadata={**session.metadata, **values})


def revoke_session_token(session: TaskSession, state: SessionState = SessionState.IDLE) -> None:
    """The runner then ends the session's process. An ended session does not become IDLE again."""
    if session.token_hash:
        publish_on_commit(Topic.CONTROL)
    keeps_state = session.has_ended and state == SessionState.IDLE
    update_session(session, token_hash=None, state=session.state if keeps_state else state)


def discard_conversation(task: Task, session: TaskSession, notice: str, **fields: Any) -> None:
    """Make the session's next turn start a new ACP session, whose usage totals start at zero."""
    update_session(session, acp_session_id="", metadata={**session.metadata, "cost": 0, "tokens": 0}, **fields)
    add_notice(task, session, notice)


def add_notice(task: Task, session: TaskSession, text: str, run_id: UUID | None = None) -> None:
    """Append a line from Kandev to the conversation. The agent does not receive it."""
    Message.objects.create(task=task, session=session, run_id=run_id, role=Message.Role.NOTICE, content=text)
    publish_on_commit(get_messages_topic(task.workspace_id))
