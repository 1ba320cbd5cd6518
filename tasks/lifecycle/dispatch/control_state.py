"""What the database asks of this host's runner, other than new runs."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.conf import settings

from tasks.lifecycle.store import hosts
from tasks.models import Question
from tasks.queries.worktrees import get_worktree_spec
from tasks.worktree_spec import WorktreeSpec

_IS_GRANTED: dict[str, bool] = {Question.Status.ANSWERED: True, Question.Status.REJECTED: False}


@dataclass(frozen=True, kw_only=True)
class ControlState:
    running_task_ids: dict[UUID, UUID]  # By run id, for each run that this host still holds.
    run_ids_to_stop: set[UUID]
    run_ids_with_attachment_requests: set[UUID]
    valid_token_hashes: set[str]
    permission_answers: dict[UUID, bool | None]  # By question id: granted, denied, or None if withdrawn.
    worktrees_to_clean: dict[UUID, WorktreeSpec]
    next_retry_at: datetime | None


def read_control_state(session_ids: list[UUID], question_ids: list[UUID], claimed_at: datetime) -> ControlState:
    """A retry that has become due since the runner's last claim, at `claimed_at`, still counts as the next."""
    runs = hosts.select_running_runs(settings.KANDEV_HOST)
    closed_questions = Question.objects.filter(id__in=question_ids, answered_at__isnull=False) if question_ids else ()
    released_ids = hosts.select_released_worktree_ids(settings.KANDEV_HOST)
    return ControlState(
        running_task_ids={run.id: run.task_id for run in runs},
        run_ids_to_stop={run.id for run in runs if run.stop},
        run_ids_with_attachment_requests={run.id for run in runs if run.has_attachment_request},
        valid_token_hashes=set(filter(None, hosts.select_token_hashes(session_ids))) if session_ids else set(),
        permission_answers={question.id: _IS_GRANTED.get(question.status) for question in closed_questions},
        worktrees_to_clean={worktree_id: get_worktree_spec(worktree_id) for worktree_id in released_ids},
        next_retry_at=next(iter(hosts.select_next_retry_time(claimed_at)), None),
    )
