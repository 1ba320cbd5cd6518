"""Posts new inbox items to the chat webhook of their workspace."""

import asyncio
import logging
import time
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from itertools import batched
from uuid import UUID

import orjson
from django.conf import settings
from django.db.models import Count, Q
from django.urls import reverse
from django.utils import timezone

from kandev.core import pubsub, thread_pool
from kandev.core.text import truncate_text
from tasks.models import Operation, Run
from tasks.queries.display_status import get_display_status
from tasks.queries.inbox import list_inbox_items
from workflows.models import Workspace

logger = logging.getLogger(__name__)
DEBOUNCE_SECONDS = 2.0  # An item must last this long to be posted: during a restart, every task briefly has no runner.
POLL_SECONDS = 30.0
ITEMS_PER_DELAY_SECOND = 1000  # The cost of a poll grows with the inbox, so a large inbox is polled less often.
MAX_BACKOFF_EXPONENT = 7
TIMEOUT_SECONDS = 10
CLAIM_LEASE = timedelta(minutes=1)
MAX_MESSAGE_LENGTH = 1800  # Discord rejects more than 2,000 characters.
BATCH_SIZE = 500
# `@name` and `<!channel>` are mentions, and a backtick would close the code span that disables markup.
_MARKUP_REPLACEMENTS = str.maketrans({"@": "＠", "<": "‹", ">": "›", "`": "'", "&": "＆"})


@dataclass(frozen=True)
class Notification:
    id: str  # The id of the `Operation` that deduplicates it.
    workspace_id: UUID
    task_id: UUID
    line: str


class Notifier:
    """Each workspace has its own backoff, so that a failing webhook delays no other."""

    def __init__(self) -> None:
        self._seen_ids: set[str] = set()
        self._posted_ids: set[str] = set()
        self._failure_counts: dict[UUID, int] = {}
        self._retry_times: dict[UUID, float] = {}

    async def post_due_notifications(self) -> float:
        """Post those that the previous call saw too. Return the seconds until the next call is due."""
        destinations = await thread_pool.run_in_database_thread(load_destinations)
        notifications = await thread_pool.run_in_database_thread(build_notifications, destinations)
        due_ids, self._seen_ids = self._seen_ids - self._posted_ids, {item.id for item in notifications}
        self._posted_ids &= self._seen_ids
        due_notifications: defaultdict[UUID, list[Notification]] = defaultdict(list)
        for item in notifications:
            if item.id in due_ids and not self._get_retry_delay(item.workspace_id):
                due_notifications[item.workspace_id].append(item)
        await asyncio.gather(*(self._post_to(destinations[key], items) for key, items in due_notifications.items()))
        delays = (self._get_retry_delay(item.workspace_id) for item in notifications if item.id not in self._posted_ids)
        return min([POLL_SECONDS, *delays])

    def get_debounce_seconds(self) -> float:
        return DEBOUNCE_SECONDS + len(self._seen_ids) / ITEMS_PER_DELAY_SECOND

    def _get_retry_delay(self, workspace_id: UUID) -> float:
        return max(self._retry_times.get(workspace_id, 0) - time.monotonic(), 0)

    async def _post_to(self, workspace: Workspace, notifications: list[Notification]) -> None:
        try:
            posted_ids = await deliver_notifications(workspace.webhook_url, notifications)
        except Exception as error:
            failure_count = self._failure_counts[workspace.id] = self._failure_counts.get(workspace.id, 0) + 1
            backoff_seconds = DEBOUNCE_SECONDS * 2 ** min(failure_count, MAX_BACKOFF_EXPONENT)
            self._retry_times[workspace.id] = time.monotonic() + backoff_seconds
            # The message may contain the secret URL, so log only the class and the HTTP status.
            cause = f"{type(error).__name__} {getattr(error, 'code', '')}"
            logger.warning("workspace=%s The chat webhook failed and will be retried: %s", workspace.id, cause)
        else:
            self._posted_ids |= posted_ids
            self._failure_counts.pop(workspace.id, None)


async def send_notifications() -> None:
    """Post each new inbox item once, until cancelled."""
    notifier = Notifier()
    with pubsub.subscribe(pubsub.Topic.EVENTS) as subscription:
        while True:
            try:
                delay_seconds = await notifier.post_due_notifications()
            except Exception as error:
                logger.warning("The inbox could not be read for the chat webhooks: %r", error)
                delay_seconds = POLL_SECONDS
            await asyncio.sleep(debounce_seconds := notifier.get_debounce_seconds())
            await subscription.wait(max(delay_seconds - debounce_seconds, 0))


def load_destinations() -> dict[UUID, Workspace]:
    """The workspaces that have a `webhook_url`, by id. `KANDEV_WEBHOOK_URL` is the default of the oldest one alone."""
    workspaces = list(Workspace.objects.only("webhook_url"))
    if workspaces and not vars(workspaces[0])["webhook_url"]:
        workspaces[0].webhook_url = settings.KANDEV_WEBHOOK_URL
    return {workspace.id: workspace for workspace in workspaces if vars(workspace)["webhook_url"]}


def build_notifications(workspace_ids: Collection[UUID]) -> list[Notification]:
    """One notification for each inbox item, whether or not it has been posted."""
    waiting_tasks = list_inbox_items(workspace_ids) if workspace_ids else []
    run_counts = _count_runs([row["id"] for row, _ in waiting_tasks])
    notifications = []
    for row, reason in waiting_tasks:
        # The run count is part of the id, so that a wait reason that recurs after another run is posted again.
        run_count, done_count = run_counts.get(row["id"], (0, 0))
        count = done_count if reason.kind == "retry" else run_count  # A usage limit is one wait, with many attempts.
        occurrence = reason.question_id or f"{row['visit']}:{count}:{reason.task_id}"
        label = get_display_status(row, reason).label
        line = f"{label}: {_format_code_span(row['title'], 100)} {_format_code_span(reason.detail, 200)}"
        if settings.KANDEV_URL:
            line += f" {settings.KANDEV_URL}{reverse('board:task', args=[row['id']])}"
        operation_id = f"announce:{row['id']}:{reason.kind}:{occurrence}"
        notifications.append(Notification(operation_id, row["workspace_id"], row["id"], line))
    return notifications


def _count_runs(task_ids: list[UUID]) -> dict[UUID, tuple[int, int]]:
    """All of each task's runs, and those that are done."""
    done_count = Count("id", filter=Q(status=Run.Status.DONE))
    rows = Run.objects.values_list("task").annotate(count=Count("*"), done_count=done_count).order_by()
    batches = batched(task_ids, BATCH_SIZE, strict=False)
    return {task_id: (count, done) for batch in batches for task_id, count, done in rows.filter(task__in=batch)}


def _format_code_span(text: str, max_length: int) -> str:
    return f"`{truncate_text(' '.join(text.split()), max_length).translate(_MARKUP_REPLACEMENTS)}`"


async def deliver_notifications(url: str, notifications: list[Notification]) -> set[str]:
    """Post, as one message, those that no server has posted or claimed. Return the ids that any server has posted."""
    claim_id = uuid.uuid4().hex
    claimed: list[Notification] = []
    posted_ids: set[str] = set()
    for batch in batched(notifications, BATCH_SIZE, strict=False):
        batch_claimed, batch_posted_ids = await thread_pool.run_in_database_thread(_acquire_claims, batch, claim_id)
        claimed += batch_claimed
        posted_ids |= batch_posted_ids
    if claimed:
        claimed_ids = [notification.id for notification in claimed]
        try:
            await asyncio.to_thread(_post_message, url, _format_message(claimed))
        except Exception:
            await thread_pool.run_in_database_thread(_release_claims, claimed_ids, claim_id, is_posted=False)
            raise
        await thread_pool.run_in_database_thread(_release_claims, claimed_ids, claim_id, is_posted=True)
        posted_ids.update(claimed_ids)
    return posted_ids


def _acquire_claims(notifications: Collection[Notification], claim_id: str) -> tuple[list[Notification], set[str]]:
    """Return the notifications that `claim_id` now holds, and the ids that are already posted.

    A claim expires after `CLAIM_LEASE`, so that a server that crashes before posting loses no notification.
    """
    now, data = timezone.now(), {"claim": claim_id}
    operations = Operation.objects.filter(id__in=[notification.id for notification in notifications])
    operations.filter(data__has_key="claim", created_at__lt=now - CLAIM_LEASE).update(data=data, created_at=now)
    Operation.objects.bulk_create(
        [Operation(id=notification.id, task_id=notification.task_id, data=data) for notification in notifications],
        ignore_conflicts=True,
    )
    holders = {operation_id: stored.get("claim") for operation_id, stored in operations.values_list("id", "data")}
    claimed = [notification for notification in notifications if holders.get(notification.id) == claim_id]
    return claimed, {operation_id for operation_id, holder in holders.items() if not holder}


def _release_claims(operation_ids: list[str], claim_id: str, *, is_posted: bool) -> None:
    """An operation without a claim records a posted notification. Deleting the operation allows a retry."""
    for batch in batched(operation_ids, BATCH_SIZE, strict=False):
        operations = Operation.objects.filter(id__in=batch, data__claim=claim_id)
        if is_posted:
            operations.update(data={})
        else:
            operations.delete()


def _format_message(notifications: Collection[Notification]) -> str:
    lines = ["A task needs you." if len(notifications) == 1 else f"{len(notifications)} tasks need you."]
    for index, notification in enumerate(notifications):
        if sum(map(len, lines)) + len(notification.line) > MAX_MESSAGE_LENGTH:
            lines.append(f"And {len(notifications) - index} more.")
            break
        lines.append(notification.line)
    return "\n".join(lines)


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *args: object) -> None:
        """urllib would follow the redirect with a GET, which succeeds without posting the message."""


def _post_message(url: str, text: str) -> None:
    """Slack and Mattermost read `text`, and Discord reads `content`."""
    body = {"text": text, "content": text, "allowed_mentions": {"parse": []}, "unfurl_links": False}
    headers = {"Content-Type": "application/json", "User-Agent": "kandev-django"}
    request = urllib.request.Request(url, orjson.dumps(body), headers)
    urllib.request.build_opener(_NoRedirectHandler).open(request, timeout=TIMEOUT_SECONDS).close()
