"""The POST views behind the buttons. Each action is one lifecycle command, as in the API."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, QueryDict
from pydantic import Field

from kandev.core.errors import NotFound, ValidationFailed
from kandev.core.forms import validate_form_data
from kandev.core.types import NonBlankText, RequestModel, ShortText
from tasks import lifecycle, permissions, services
from tasks.actor import Actor
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_attachment_choices, get_nonblank_values
from tasks.board.http import build_text_response
from tasks.board.presenters.merge_statuses import has_unqueued_work
from tasks.board.versions import POSITION_NAMES, expect_task_version
from tasks.models import Question, State, Task
from tasks.schemas.comments import CommentFields
from tasks.schemas.requests import Attachments, Reply, list_attachment_ids
from tasks.services import branches
from workflows.permissions import get_visible


class ActionForm(RequestModel):
    step_id: UUID | None = None
    predecessor_id: UUID = UUID(int=0)  # The nil UUID selects the dependencies on deleted tasks.
    checkpoint_id: UUID | None = None
    repository_id: UUID | None = None
    expected_revision: ShortText = ""
    expected_plan_version: ShortText = ""
    content: NonBlankText | None = None
    interrupt: bool = False
    attachments: Attachments = Field(default_factory=list)
    is_comment: bool = False
    pull_request_id: UUID | None = None
    auto_fix_enabled: bool | None = None
    auto_merge_enabled: bool | None = None


def _send_message(task: Task, actor: Actor, form: ActionForm) -> None:
    if not form.content and not form.attachments:
        raise ValidationFailed("Write a message first.", "content")
    if form.is_comment:
        if form.attachments:
            raise ValidationFailed("A comment takes no attachment. Remove it, or send a message.", "attachments")
        lifecycle.add_comment(task, actor, validate_form_data(CommentFields, {"body": form.content}).build_comment())
        return
    content, attachment_ids = form.content or "See the attached files.", list_attachment_ids(form.attachments)
    lifecycle.send_message(task, actor, content, interrupt=form.interrupt, attachment_ids=attachment_ids)


def _move_task(task: Task, actor: Actor, form: ActionForm) -> None:
    if not form.step_id:
        raise ValidationFailed("Choose the step to move the task to.", "step_id")
    lifecycle.move_task(task, actor, step_id=form.step_id)


def _add_dependency(task: Task, actor: Actor, form: ActionForm) -> None:
    if "predecessor_id" not in form.model_fields_set:
        raise ValidationFailed("Choose the task to wait for.", "predecessor_id")
    lifecycle.add_dependency(task, actor, form.predecessor_id)


def _restore_checkpoint(task: Task, actor: Actor, form: ActionForm) -> None:
    if not form.checkpoint_id:
        raise ValidationFailed("Choose the checkpoint to restore.", "checkpoint_id")
    lifecycle.restore_checkpoint(task, actor, form.checkpoint_id)


def _require_pull_request_id(form: ActionForm) -> UUID:
    if not form.pull_request_id:
        raise ValidationFailed("Choose the pull request.", "pull_request_id")
    return form.pull_request_id


def _update_pull_request(task: Task, actor: Actor, form: ActionForm) -> None:
    changes = {"auto_fix_enabled": form.auto_fix_enabled, "auto_merge_enabled": form.auto_merge_enabled}
    lifecycle.update_pull_request(task, actor, _require_pull_request_id(form), **changes)


def _unlink_pull_request(task: Task, actor: Actor, form: ActionForm) -> None:
    lifecycle.unlink_pull_request(task, actor, _require_pull_request_id(form))


def _merge_pull_requests(task: Task, actor: Actor, form: ActionForm) -> None:
    if not form.expected_revision:
        raise ValidationFailed("The page has no revision to merge. Reload it.", "expected_revision")
    lifecycle.merge_pull_requests(task, actor, expected_revision=form.expected_revision)


_ACTIONS: dict[str, Callable[[Task, Actor, ActionForm], object]] = {
    "message": _send_message,
    "move": _move_task,
    "restore": _restore_checkpoint,
    "update-pull-request": _update_pull_request,
    "unlink-pull-request": _unlink_pull_request,
    "merge-pull-requests": _merge_pull_requests,
    "update-from-base": lambda task, actor, _: lifecycle.update_from_base(task, actor),
    "rerun-setup": lambda task, actor, _: lifecycle.rerun_setup(task, actor),
    "start-preview": lambda task, actor, form: lifecycle.start_preview(task, actor, form.repository_id),
    "stop-preview": lambda task, actor, _: lifecycle.stop_preview(task, actor),
    "keep": lambda task, actor, _: lifecycle.keep_attempt(task, actor),
    "start": lambda task, actor, _: lifecycle.start_task(task, actor),
    "cancel": lambda task, actor, _: lifecycle.cancel_turn(task, actor),
    "stop": lambda task, actor, _: lifecycle.stop_agent(task, actor),
    "complete-step": lambda task, actor, _: lifecycle.complete_step_manually(task, actor),
    "add-dependency": _add_dependency,
    "remove-dependency": lambda task, actor, form: lifecycle.remove_dependency(task, actor, form.predecessor_id),
    "give-up": lambda task, actor, _: lifecycle.set_state(task, actor, State.CANCELLED),
    "archive": lambda task, actor, _: lifecycle.archive_task(task, actor),
    "unarchive": lambda task, actor, _: lifecycle.unarchive_task(task, actor),
}
# The parts of the task's version on which an action depends. An action that is not listed depends on all of them.
_VERSION_NAMES = {
    "message": ("outcome", "archived"),
    "move": (*POSITION_NAMES, "plan"),
    "cancel": (*POSITION_NAMES, "turn"),
    "stop": POSITION_NAMES,
    "start-preview": ("archived",),
    "stop-preview": ("archived",),
    "update-pull-request": ("archived",),
    "unlink-pull-request": POSITION_NAMES,
    "give-up": POSITION_NAMES,
    "add-dependency": POSITION_NAMES,
    "remove-dependency": POSITION_NAMES,
}
# The runner does these later, and they may change nothing on the page.
_CONFIRMATIONS = {
    "restore": "The restore is queued.",
    "update-from-base": "The update from the base is queued.",
    "merge-pull-requests": "The merge of the pull request is queued.",
    "rerun-setup": "The setup is queued.",
}


def _parse_action_form(request: HttpRequest) -> ActionForm:
    values = get_nonblank_values(request.POST, ActionForm.model_fields)
    return validate_form_data(ActionForm, {**values, "attachments": get_attachment_choices(request.POST)})


@board_view("POST")
def perform_action(request: HttpRequest, principal: TaskPrincipal, task_id: UUID, action: str) -> HttpResponse:
    if action not in _ACTIONS:
        raise NotFound(f'There is no action "{action}".')
    form = _parse_action_form(request)
    expect_task_version(request, principal, task_id, _VERSION_NAMES.get(action))
    with permissions.lock_task_for_update(principal, task_id) as task:
        _ACTIONS[action](task, principal.actor, form)
    if action == "move" and task.state == State.COMPLETED and has_unqueued_work(task):
        return build_text_response('Moved. Nothing was merged: the task stays under "Needs you" until you merge it.')
    return build_text_response(_CONFIRMATIONS.get(action, ""))


@board_view("POST")
def approve_move(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """Not one of `_ACTIONS`, which run under the task's lock, because it reads the files first."""
    form = _parse_action_form(request)
    branches.approve_move(
        principal, task_id, expected_revision=form.expected_revision, expected_plan_version=form.expected_plan_version
    )
    return build_text_response()


@board_view("POST")
def answer_question(request: HttpRequest, principal: TaskPrincipal, question_id: UUID) -> HttpResponse:
    question = get_visible(principal, Question, question_id)
    answers = [_parse_answer(request.POST, index, item) for index, item in enumerate(question.questions)]
    if "decline" in request.POST:
        reply = {"rejected": True, "reject_reason": "\n".join(answer["custom_text"] for answer in answers).strip()}
    else:
        reply = {"answers": [answer for answer in answers if answer["selected_options"] or answer["custom_text"]]}
    services.answer_question(principal, question_id, validate_form_data(Reply, reply))
    return build_text_response()


def _parse_answer(data: QueryDict, item_index: int, item: dict[str, Any]) -> dict[str, Any]:
    """The form submits options by index, because a browser would normalize the line breaks in a label."""
    selected_indexes = data.getlist(f"option-{item_index}")
    labels = [option["label"] for index, option in enumerate(item["options"]) if str(index) in selected_indexes]
    return {
        "question_id": item["id"],
        "selected_options": labels,
        "custom_text": str(data.get(f"text-{item_index}", "")).replace("\r\n", "\n").strip(),
    }
