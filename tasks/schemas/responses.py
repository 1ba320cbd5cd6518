"""The response schemas of tasks and their history, for REST and MCP. See `workflows.schemas.responses`."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any, cast
from uuid import UUID

from typing_extensions import TypedDict

from kandev.core.serialization import Row, select_fields
from tasks import models
from tasks.models.plan import get_plan_version
from tasks.queries.checkout_rows import CheckoutRow, is_push_behind, select_checkout_rows
from tasks.queries.tasks import RepositoryLinkRow, select_predecessor_pairs, select_repository_links
from tasks.queries.wait_context import WAIT_FIELDS
from tasks.queries.wait_reasons import get_wait_reasons
from tasks.queries.wait_types import WaitReason
from tasks.worktree_spec import format_base, get_worktree_root


class TaskRepository(TypedDict):
    """`worktree_path` is null unless the caller is staff and the task has had files.

    `pushed_commit` is the head of the task's branch on the remote, as last seen; empty if it has not been pushed.
    `is_push_behind` says that it has been pushed, and that the task has changed since.
    """

    repository_id: UUID
    base_branch: str
    branch: str
    base_commit: str
    head_commit: str
    pushed_commit: str
    is_push_behind: bool
    worktree_path: str | None
    merge_status: models.MergeStatus


class _StoredTask(TypedDict):
    id: UUID
    workspace_id: UUID
    workflow_id: UUID
    workflow_step_id: UUID
    parent_id: UUID | None
    title: str
    description: str
    state: models.State
    priority: models.Priority
    is_ephemeral: bool
    autopilot: bool
    external_id: str
    agent_profile_id: UUID | None
    primary_session_id: UUID | None
    metadata: dict[str, Any]
    workflow_data: dict[str, Any]
    visit: int
    summary: str
    error: str
    tokens: int
    cost: float
    created_at: datetime
    updated_at: datetime
    finished_at: datetime | None
    archived_at: datetime | None


class Task(_StoredTask):
    revision: str
    merge_status: models.MergeStatus
    repositories: list[TaskRepository]
    blocked_by: list[UUID]
    waiting_on: WaitReason | None


class Attention(TypedDict):
    id: UUID
    workspace_id: UUID
    workflow_id: UUID
    workflow_step_id: UUID
    parent_id: UUID | None
    title: str
    state: models.State
    updated_at: datetime
    waiting_on: WaitReason


class Session(TypedDict):
    id: UUID
    task_id: UUID
    agent_profile_id: UUID | None
    state: models.SessionState
    mode: str
    is_attached: bool
    agent_name: str
    agent_version: str
    metadata: dict[str, Any]
    created_at: datetime


class Run(TypedDict):
    id: UUID
    task_id: UUID
    session_id: UUID | None
    step_id: UUID
    visit: int
    number: int
    attempt: int
    kind: models.Run.Kind
    cause: str
    status: models.Run.Status
    text: str
    author: str
    error: str
    revision: str
    result: dict[str, Any]
    tokens: int
    cost: float
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class Checkpoint(TypedDict):
    id: UUID
    task_id: UUID
    run_id: UUID | None
    cause: models.Checkpoint.Cause
    revision: str
    skipped_paths: list[str]
    created_at: datetime


class Message(TypedDict):
    id: UUID
    seq: int
    task_id: UUID
    session_id: UUID
    run_id: UUID | None
    role: models.Message.Role
    content: str
    data: dict[str, Any]
    created_at: datetime
    updated_at: datetime


class Event(TypedDict):
    id: int
    workspace_id: UUID
    task_id: UUID
    kind: str
    text: str
    actor: str
    data: dict[str, Any]
    created_at: datetime


class Question(TypedDict):
    id: UUID
    task_id: UUID
    kind: str
    status: str
    questions: list[dict[str, Any]]
    context: str
    answers: list[dict[str, Any]]
    answered_by: str
    created_at: datetime
    answered_at: datetime | None


class Plan(TypedDict):
    task_id: UUID
    title: str
    content: str
    version: str
    updated_at: datetime


_COLUMN_NAMES = tuple(_StoredTask.__annotations__)
_EMPTY_STATUS = models.MergeStatus.EMPTY
_get_columns = itemgetter(*_COLUMN_NAMES)
TASK_FIELDS = tuple(dict.fromkeys((*_COLUMN_NAMES, *WAIT_FIELDS)))


def serialize_tasks(rows: Sequence[Row], *, is_staff: bool = False) -> list[Task]:
    """Serialize rows of `values(*TASK_FIELDS)` or `vars(task)`, in a fixed number of queries."""
    reasons, task_ids = get_wait_reasons(rows), [row["id"] for row in rows]
    predecessor_ids, links = defaultdict(list), defaultdict(list)
    for task_id, predecessor_id in select_predecessor_pairs(task_ids):
        predecessor_ids[task_id].append(predecessor_id)
    for link in select_repository_links(task_ids):
        links[link.task_id].append(link)
    checkouts_by_worktree = defaultdict(list)
    if links and (worktree_ids := list({row["worktree_id"] for row in rows if row["worktree_id"]})):
        for checkout in select_checkout_rows(worktree_ids):
            checkouts_by_worktree[checkout.worktree_id].append(checkout)
    worktree_root = str(get_worktree_root()) if is_staff and checkouts_by_worktree else ""
    tasks = []
    for row in rows:
        task = dict(zip(_COLUMN_NAMES, _get_columns(row), strict=True))
        # Hashing a UUID is slow enough to show in a long list, so empty maps are not consulted.
        checkouts = checkouts_by_worktree.get(row["worktree_id"], ()) if checkouts_by_worktree else ()
        task["revision"] = checkouts[0].worktree_revision if checkouts else ""
        task["merge_status"] = checkouts[0].worktree_merge_status if checkouts else _EMPTY_STATUS
        task["repositories"] = (
            [_serialize_repository(link, checkouts, worktree_root) for link in links.get(row["id"], ())]
            if links
            else []
        )
        task["blocked_by"] = predecessor_ids.get(row["id"], []) if predecessor_ids else []
        task["waiting_on"] = reason.to_public() if (reason := reasons.get(row["id"])) else None
        tasks.append(cast(Task, task))
    return tasks


def _serialize_repository(
    link: RepositoryLinkRow, checkouts: Sequence[CheckoutRow], worktree_root: str
) -> TaskRepository:
    """`base_branch` is the requested one until the base has been fixed. An empty `worktree_root` hides the path."""
    for checkout in checkouts:
        if checkout.repository_id == link.repository_id:
            path = f"{worktree_root}/{checkout.worktree_path}/{checkout.subdirectory}".removesuffix("/")
            return {
                "repository_id": link.repository_id,
                "base_branch": format_base(checkout.state.get("base_ref", "")) or link.base_branch,
                "branch": checkout.worktree_branch,
                "base_commit": checkout.state.get("base_commit", ""),
                "head_commit": checkout.state.get("head_commit", ""),
                "pushed_commit": checkout.pushed_commit,
                "is_push_behind": is_push_behind(checkout.pushed_commit, checkout.state),
                "worktree_path": path if worktree_root else None,
                "merge_status": checkout.merge_status,
            }
    return {
        "repository_id": link.repository_id,
        "base_branch": link.base_branch,
        "branch": "",
        "base_commit": "",
        "head_commit": "",
        "pushed_commit": "",
        "is_push_behind": False,
        "worktree_path": None,
        "merge_status": _EMPTY_STATUS,
    }


def serialize_task(row: Row, *, is_staff: bool = False) -> Task:
    return serialize_tasks([row], is_staff=is_staff)[0]


def serialize_inbox_item(row: Row, reason: WaitReason) -> Attention:
    return select_fields(Attention, row, waiting_on=reason.to_public())


def serialize_session(row: Row) -> Session:
    # The other metadata is internal, and can include a path on a user's machine.
    metadata = {key: value for key, value in row["metadata"].items() if key == models.SIGNAL_KEY}
    return select_fields(Session, row, metadata=metadata)


def serialize_run(row: Row) -> Run:
    return select_fields(Run, row)


def serialize_checkpoint(row: Row) -> Checkpoint:
    return select_fields(Checkpoint, row)


MESSAGE_FIELD_NAMES = tuple(Message.__annotations__)  # Select only these, to leave out `attachment`.


def serialize_message(row: Row) -> Message:
    return select_fields(Message, row)


def serialize_event(row: Row) -> Event:
    return select_fields(Event, row)


def serialize_question(row: Row) -> Question:
    return select_fields(Question, row)


def serialize_plan(row: Row) -> Plan:
    return select_fields(Plan, {**row, "version": get_plan_version(row["content"])})
