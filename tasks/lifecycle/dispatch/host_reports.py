"""A runner's reports on a sandbox's requests to hosts. An agent may make one between two turns, so none is fenced."""

from collections.abc import Container
from dataclasses import dataclass
from uuid import UUID

from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.questions import (
    close_question,
    filter_host_requests,
    get_open_host_requests,
    withdraw_questions,
)
from tasks.lifecycle.store.sandboxes import find_task_profile_id, list_workspace_hosts
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.workspaces import get_agent_profile
from tasks.models import EventKind, Question, Task
from workflows.sandbox_settings import matches_host

MAX_OPEN_REQUESTS = 10
MAX_REQUESTS = 200  # For one task.
_AUTO_APPROVE = "auto_approve"
_OPTION_DESCRIPTIONS = {
    Question.PermissionOption.ALLOW: "For this task.",
    Question.PermissionOption.ALWAYS_ALLOW: "For every task in the workspace.",
    Question.PermissionOption.DENY: "This task does not ask again.",
}


@dataclass(frozen=True)
class HostDecision:
    is_granted: bool = False
    question_id: UUID | None = None  # If set, its answer decides.
    refusal: str = "a person has not allowed it."


def request_host(task_id: UUID, name: str, reviewer_profile_id: UUID | None = None) -> HostDecision:
    """A task asks for a host once, also across processes and restarts.

    The `auto_approve` of the task's profile applies to a reviewer only if the reviewer's profile has it too.
    """
    with lock_task(task_id) as task:
        if matches_host(list_workspace_hosts(task.workspace_id), name):
            return HostDecision(is_granted=True)
        requests = filter_host_requests(task)
        may_auto_approve = not reviewer_profile_id or get_agent_profile(reviewer_profile_id).auto_approve
        applicable_requests = requests if may_auto_approve else requests.exclude(answered_by=_AUTO_APPROVE)
        if not (question := applicable_requests.filter(host=name).first()):
            if len(get_open_host_requests(task)) >= MAX_OPEN_REQUESTS or requests.count() >= MAX_REQUESTS:
                return HostDecision(refusal="the task has asked for too many hosts.")
            question = _create_request(task, name, may_auto_approve=may_auto_approve)
        is_open = question.status == Question.Status.OPEN
        return HostDecision(question.status == Question.Status.ANSWERED, question.id if is_open else None)


def is_host_granted(task_id: UUID, name: str) -> bool:
    """It takes no lock, and creates no request."""
    if not (task := Task.objects.filter(id=task_id).first()):
        return False
    question = filter_host_requests(task).filter(host=name).first()
    is_answered = question is not None and question.status == Question.Status.ANSWERED
    return is_answered or matches_host(list_workspace_hosts(task.workspace_id), name)


def _create_request(task: Task, name: str, *, may_auto_approve: bool) -> Question:
    options = [{"label": option.value, "description": text} for option, text in _OPTION_DESCRIPTIONS.items()]
    item = {"id": "permission", "title": "Network access", "prompt": f"Connect to {name}", "options": options}
    question = Question.objects.create(task=task, kind=Question.Kind.PERMISSION, questions=[item], host=name)
    record_event(
        task, EventKind.PERMISSION_REQUESTED, f"The sandbox asks for permission: {question}", id=str(question.id)
    )
    if may_auto_approve and (profile_id := find_task_profile_id(task)) and get_agent_profile(profile_id).auto_approve:
        close_question(question, Question.Status.ANSWERED, _AUTO_APPROVE)
        record_event(task, EventKind.QUESTION_ANSWERED, f"Permission granted by auto_approve: {question}")
    return question


def record_refusal(task_id: UUID, text: str) -> None:
    with lock_task(task_id) as task:
        record_event(task, EventKind.HOST_REFUSED, text)


def withdraw_requests(task_id: UUID, question_ids: Container[UUID]) -> None:
    """The script that made them has passed without them."""
    with lock_task(task_id) as task:
        withdraw_questions(task, lambda question: question.id in question_ids)
