"""Routes for a task's sessions, runs, events and usage."""

from base64 import b64encode
from datetime import datetime
from functools import partial
from typing import TypedDict
from uuid import UUID

from kandev.core.api.routing import Routes
from kandev.core.db.transactions import read_snapshot
from kandev.core.errors import NotFound
from kandev.core.pagination import Page, PageQuery
from kandev.core.serialization import select_fields
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.models import Message, Task, TaskSession
from tasks.queries.subtree_usage import USAGE_FIELDS, get_subtree_usages
from tasks.schemas import responses
from workflows.engine.quorum import Verdict
from workflows.permissions import filter_visible, get_visible

routes = Routes()


class UsageTotals(TypedDict):
    """`cost` is in US dollars. Both values are reported by the agents."""

    tokens: int
    cost: float


class RunUsage(UsageTotals):
    id: UUID
    number: int
    attempt: int


class TreeUsage(UsageTotals):
    root_id: UUID
    tasks: int


class NodeUsage(UsageTotals):
    """`tokens` and `cost` are the task's own share. The totals include all its descendants."""

    id: UUID
    parent_id: UUID | None
    title: str
    total_tokens: int
    total_cost: float


class Usage(TypedDict):
    task: UsageTotals
    subtree: UsageTotals
    nodes: list[NodeUsage]
    tree: TreeUsage
    runs: list[RunUsage]


@routes.add("GET", "tasks/{id}/sessions", "list_sessions", items_key="sessions")
def list_sessions(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[responses.Session]:
    return query.serialize_page(permissions.get_task(principal, id).sessions.all(), responses.serialize_session)


@routes.add("GET", "tasks/{id}/runs", "list_runs", items_key="runs")
def list_runs(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[responses.Run]:
    """Lists the task's runs, one per attempt."""
    return query.serialize_page(permissions.get_task(principal, id).runs.all(), responses.serialize_run)


@routes.add("GET", "tasks/{id}/events", "list_events", items_key="events")
def list_events(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[responses.Event]:
    """Lists the task's timeline events."""
    return query.serialize_page(permissions.get_task(principal, id).events.all(), responses.serialize_event)


class Decision(TypedDict):
    """It counts while `visit` is the task's, and `voided_at` is null."""

    id: UUID
    task_id: UUID
    step_id: UUID
    visit: int
    role: str
    participant_name: str
    user_id: int | None
    agent_profile_id: UUID | None
    session_id: UUID | None
    decision: Verdict
    reason: str
    revision: str
    created_at: datetime
    voided_at: datetime | None


@routes.add("GET", "tasks/{id}/decisions", "list_decisions", items_key="decisions")
def list_decisions(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[Decision]:
    """Lists the decisions of the participants of the task's steps, oldest first."""
    return query.serialize_page(permissions.get_task(principal, id).decisions.all(), partial(select_fields, Decision))


@routes.add("GET", "task-sessions/{id}", "get_session")
def get_session(principal: TaskPrincipal, id: UUID) -> responses.Session:
    return responses.serialize_session(vars(get_visible(principal, TaskSession, id)))


@routes.add("GET", "task-sessions/{id}/messages", "list_messages", items_key="messages")
def list_messages(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[responses.Message]:
    messages = get_visible(principal, TaskSession, id).messages.all()
    return query.serialize_page(messages, responses.serialize_message, *responses.MESSAGE_FIELD_NAMES)


class Attachment(TypedDict):
    name: str
    mime_type: str
    base64: str


@routes.add("GET", "messages/{id}/attachment", "get_attachment")
def get_attachment(principal: TaskPrincipal, id: UUID) -> Attachment:
    """Returns the content of a message whose role is `attachment` and whose `data.is_stored` is true."""
    messages = Message.objects.filter(id=id, task__in=filter_visible(principal, Task))
    if not (message := messages.first()) or message.attachment is None:
        raise NotFound(f"There is no message {id} with a stored attachment.")
    return Attachment(
        name=message.content, mime_type=message.data["mime_type"], base64=b64encode(message.attachment).decode()
    )


@routes.add("GET", "tasks/{id}/usage", "get_usage")
def get_usage(principal: TaskPrincipal, id: UUID) -> Usage:
    """Returns the tokens and cost of the task alone, of its `subtree` (with its descendants) and of its root's `tree`.

    `nodes` has the tasks of that tree, and `runs` the task's runs, whose usage is not zero.
    """
    with read_snapshot():
        task = permissions.get_task(principal, id)
        tree = Task.objects.filter(root_id=task.root_id).order_by("depth", "created_at", "id")
        rows = list(tree.values(*USAGE_FIELDS, "parent_id", "title"))
        usages = get_subtree_usages(rows)
        runs = list(task.runs.exclude(tokens=0, cost=0).values(*RunUsage.__annotations__))
    usage, root_usage = usages[task.id], usages[task.root_id]
    return {
        "task": {"tokens": usage.own_tokens, "cost": usage.own_cost},
        "subtree": {"tokens": usage.total_tokens, "cost": usage.total_cost},
        "nodes": [
            select_fields(
                NodeUsage, row, cost=node.own_cost, total_tokens=node.total_tokens, total_cost=node.total_cost
            )
            for row in rows
            if any(node := usages[row["id"]])
        ],
        "tree": {
            "tokens": root_usage.total_tokens,
            "cost": root_usage.total_cost,
            "root_id": task.root_id,
            "tasks": len(rows),
        },
        "runs": [select_fields(RunUsage, run) for run in runs],
    }
