"""Queries that a host's runner polls, and its heartbeat."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.sql import Query

from kandev.core.db.compiled_query import build_update_query, compiled_query, compiled_rows, compiled_write
from tasks.models import AttachmentRequest, Heartbeat, Run, TaskSession, Worktree, build_stable_tree_filter


class ReadyRun(NamedTuple):
    id: UUID
    task_id: UUID
    workspace_id: UUID


class RunningRun(NamedTuple):
    id: UUID
    task_id: UUID
    stop: str
    has_attachment_request: bool


@compiled_rows(ReadyRun)
def select_ready_runs(host: str, now: datetime) -> QuerySet[Run]:
    runs = Run.objects.filter(Q(host="") | Q(host=host), status=Run.Status.READY, not_before__lte=now)
    runs = runs.filter(build_stable_tree_filter("task__root_id"))
    return runs.annotate(workspace_id=F("task__workspace")).order_by("rank", "created_at")[:10]


@compiled_rows(RunningRun)
def select_running_runs(host: str) -> QuerySet[Run]:
    has_request = Exists(AttachmentRequest.objects.filter(run_id=OuterRef("id"), is_answered=False))
    return (
        Run.objects.filter(status=Run.Status.RUNNING, host=host).annotate(has_attachment_request=has_request).order_by()
    )


@compiled_query
def select_token_hashes(session_ids: list[UUID]) -> QuerySet[TaskSession, str | None]:
    return TaskSession.objects.filter(id__in=session_ids).order_by().values_list("token_hash", flat=True)


@compiled_query
def select_released_worktree_ids(host: str) -> QuerySet[Worktree, UUID]:
    return Worktree.objects.filter(released_at__isnull=False, host=host).values_list("id", flat=True)[:8]


@compiled_query
def select_next_retry_time(now: datetime) -> QuerySet[Run, datetime]:
    delayed_runs = Run.objects.filter(status=Run.Status.READY, not_before__gt=now)
    return delayed_runs.order_by("not_before").values_list("not_before", flat=True)[:1]


@compiled_write
def update_heartbeat(host: str, now: datetime) -> Query:
    return build_update_query(Heartbeat.objects.filter(host=host), seen_at=now)
