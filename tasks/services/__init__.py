"""The operations on tasks that need more than one permission check and one lifecycle command."""

from collections.abc import Sequence
from uuid import UUID

from kandev.core.errors import ApplicationError, Forbidden, ValidationFailed
from tasks import lifecycle
from tasks.authentication import TaskPrincipal
from tasks.lifecycle.store.loaders import get_descendant_ids
from tasks.models import Question, State, Task
from tasks.permissions import is_in_own_subtree, lock_task_for_update, require_parent_access, require_write_access
from tasks.queries.tasks import select_tree_positions
from tasks.schemas.requests import NewTask, Reply, TaskPatch
from tasks.services.base_branches import validate_changed_bases, validate_new_bases
from tasks.unit_of_work import begin_unit_of_work
from workflows import permissions

_FIELDS_THAT_IMPLY_A_WORKSPACE = ("parent_id", "workflow_id", "workflow_step_id")


def create_task(principal: TaskPrincipal, request: NewTask) -> lifecycle.CreateResult:
    request = request.model_copy(update={"workspace_id": authorize_new_task(principal, request)})
    validate_new_bases(principal, [request])
    return lifecycle.create_task(principal.actor, request)


def create_tasks(principal: TaskPrincipal, requests: Sequence[NewTask]) -> list[lifecycle.CreateResult]:
    workspace_ids: dict[object, UUID] = {}
    authorized_requests = []
    for index, request in enumerate(requests):
        key = (request.workspace_id, request.parent_id, request.workflow_id, request.workflow_step_id)
        if key not in workspace_ids:
            try:
                workspace_ids[key] = authorize_new_task(principal, request)
            except ApplicationError as error:
                raise error.with_prefix(f"tasks.{index}") from None
        authorized_requests.append(request.model_copy(update={"workspace_id": workspace_ids[key]}))
    validate_new_bases(principal, authorized_requests)
    return lifecycle.create_tasks(principal.actor, authorized_requests)


def create_task_list(principal: TaskPrincipal, requests: Sequence[NewTask], *, is_sequence: bool) -> None:
    """Create all of the tasks, or none. They share a workspace. In a sequence, each depends on the previous one."""
    workspace_id = authorize_new_task(principal, requests[0])
    validate_new_bases(principal, requests)
    with begin_unit_of_work(workspace_id):
        predecessor_ids: list[UUID] = []
        for request in requests:
            values = {"workspace_id": authorize_new_task(principal, request), "blocked_by": predecessor_ids}
            task = lifecycle.create_task(principal.actor, request.model_copy(update=values)).task
            predecessor_ids = [task.id] if is_sequence else []


def authorize_new_task(principal: TaskPrincipal, request: NewTask) -> UUID:
    """Return the task's workspace: the one that the request names or implies, else the principal's only one."""
    if workspace_id := request.workspace_id:
        permissions.require_workspace(principal, workspace_id)
    elif field := next((name for name in _FIELDS_THAT_IMPLY_A_WORKSPACE if getattr(request, name)), None):
        workspace_id = lifecycle.resolve_workspace_id(request)
        if not workspace_id or workspace_id not in principal.workspace_ids:
            raise ValidationFailed(f"{field}: there is no {getattr(request, field)} in your workspaces.", field)
    elif len(principal.workspace_ids) == 1:
        [workspace_id] = principal.workspace_ids
    else:
        raise ValidationFailed("workspace_id: say which workspace the task belongs to.", "workspace_id")
    require_parent_access(principal, request.parent_id)
    return workspace_id


def update_task(principal: TaskPrincipal, task_id: UUID, patch: TaskPatch) -> Task:
    validate_changed_bases(principal, task_id, patch.repositories or ())
    with lock_task_for_update(principal, task_id) as task:
        if patch.parent_id != task.parent_id:
            require_parent_access(principal, patch.parent_id)
        return lifecycle.update_task(task, principal.actor, patch)


def delete_task(principal: TaskPrincipal, task_id: UUID, *, cascade: bool) -> None:
    """Others may have added subtasks to a task that a session created. The session may not delete those."""
    with lock_task_for_update(principal, task_id) as task:
        if cascade and not is_in_own_subtree(principal, task):
            for descendant in select_tree_positions(get_descendant_ids(task)):
                require_write_access(principal, descendant)
        lifecycle.delete_task(task, principal.actor, cascade=cascade)


def stop_task(principal: TaskPrincipal, task_id: UUID) -> Task:
    with lock_task_for_update(principal, task_id) as task:
        if not is_in_own_subtree(principal, task):
            raise Forbidden("You may stop only your subtasks and theirs. Ask a person to stop this one.")
        return lifecycle.stop_task(task, principal.actor)


def set_states(principal: TaskPrincipal, task_ids: Sequence[UUID], state: State) -> list[Task]:
    positions = {position.id: position for position in select_tree_positions(list(task_ids))}
    for task_id in task_ids:
        if task_id not in positions:
            raise permissions.build_not_found_error(Task, task_id)
        require_write_access(principal, positions[task_id])
    return lifecycle.set_states(task_ids, principal.actor, state)


def answer_question(principal: TaskPrincipal, question_id: UUID, reply: Reply) -> Question:
    """Only users answer here, or a session could grant a permission. A parent answers its child with a message."""
    permissions.get_visible(principal, Question, question_id)
    permissions.require_user(principal)
    return lifecycle.answer_question(question_id, principal.actor, reply)
