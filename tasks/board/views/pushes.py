"""The Push button. It blocks on git, to read the revision of the files."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse

from kandev.core.forms import validate_form_data
from kandev.core.types import RequestModel, ShortText
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_nonblank_values
from tasks.board.http import build_text_response
from tasks.services import pushes


class PushForm(RequestModel):
    expected_revision: ShortText  # Required: the board pushes only a revision that it has displayed.


@board_view("POST")
def push_task(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    permissions.get_task(principal, task_id)
    form = validate_form_data(PushForm, get_nonblank_values(request.POST, PushForm.model_fields))
    pushes.push_task(principal, task_id, expected_revision=form.expected_revision)
    return build_text_response("The push is queued.")
