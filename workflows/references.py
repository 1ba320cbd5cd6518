"""What uses a row of configuration. Every delete checks this first, so that no reference is cleared or left dangling.

A new reference, as a foreign key or inside JSON or text, needs a finder. `tasks` registers its own.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db import models

from kandev.core.errors import Conflict
from kandev.core.text import format_count
from workflows.engine.actions import QueueRun
from workflows.models import (
    AgentProfile,
    CodeHost,
    Membership,
    Repository,
    SavedPrompt,
    Workflow,
    WorkflowStep,
    Workspace,
)
from workflows.prompts import SAVED_PROMPT

MAX_LISTED_REFERENCES = 20


@dataclass(frozen=True)
class Reference:
    target_id: Any  # Its primary key: a UUID, or an integer for a user.
    workspace_id: UUID
    description: str  # Completes "It is used by".
    remedy: str
    source_id: UUID | None = None  # The reference does not count if this row is deleted together with its target.


type Finder = Callable[[Sequence[Any]], Iterable[Reference]]
_finders: dict[type[models.Model], list[Finder]] = {}


def register_finder(*target_models: type[models.Model]) -> Callable[[Finder], Finder]:
    """The finder is called with the rows to delete, which are all of one of `target_models`."""

    def register(finder: Finder) -> Finder:
        for model in target_models:
            _finders.setdefault(model, []).append(finder)
        return finder

    return register


def list_delete_blockers(rows: Sequence[models.Model], workspace_ids: Collection[UUID] | None = None) -> list[str]:
    """One message for each of `rows` that is in use. References outside `workspace_ids`, if given, are only counted."""
    if not rows:
        return []
    references_by_id: dict[object, list[Reference]] = {row.pk: [] for row in rows}
    for finder in _finders.get(type(rows[0]), ()):
        for reference in finder(rows):
            if reference.source_id not in references_by_id:
                references_by_id[reference.target_id].append(reference)
    return [
        _format_references(row, references, workspace_ids) for row in rows if (references := references_by_id[row.pk])
    ]


def require_unreferenced(rows: Sequence[models.Model], workspace_ids: Collection[UUID] | None = None) -> None:
    if messages := list_delete_blockers(rows, workspace_ids):
        raise Conflict(" ".join(messages[:MAX_LISTED_REFERENCES]))


def _format_references(row: models.Model, references: list[Reference], workspace_ids: Collection[UUID] | None) -> str:
    visible = [item for item in references if workspace_ids is None or item.workspace_id in workspace_ids]
    descriptions = [reference.description for reference in visible[:MAX_LISTED_REFERENCES]]
    if len(visible) > MAX_LISTED_REFERENCES:
        descriptions.append(f"{len(visible) - MAX_LISTED_REFERENCES} more")
    if hidden_ids := {item.workspace_id for item in references} - {item.workspace_id for item in visible}:
        descriptions.append(f"{format_count(len(hidden_ids), 'workspace')} that you cannot access")
    remedies = " ".join(dict.fromkeys(reference.remedy for reference in references))
    return f'The {row._meta.verbose_name} "{row}" is used by {"; ".join(descriptions)}. {remedies}'


def _describe_step(step: WorkflowStep) -> str:
    return f'the step "{step}" of "{step.workflow}"'


def _select_steps(**filters: Any) -> models.QuerySet[WorkflowStep]:
    return WorkflowStep.objects.filter(**filters).select_related("workflow__workspace")


@register_finder(AgentProfile)
def _find_profile_references(profiles: Sequence[AgentProfile]) -> Iterator[Reference]:
    remedy = "Choose another agent there first."
    for profile in profiles:
        for workspace in Workspace.objects.filter(default_agent_profile=profile):
            yield Reference(profile.id, workspace.id, f'the workspace "{workspace}", as its default', remedy)
        for workflow in Workflow.objects.filter(agent_profile=profile).select_related("workspace"):
            description = f'the workflow "{workflow}" in "{workflow.workspace}"'
            yield Reference(profile.id, workflow.workspace_id, description, remedy)
        for step in _select_steps(agent_profile=profile):
            workspace = step.workflow.workspace
            yield Reference(profile.id, workspace.id, f'{_describe_step(step)} in "{workspace}"', remedy)


@register_finder(AgentProfile)
def _find_reviewer_references(profiles: Sequence[AgentProfile]) -> Iterator[Reference]:
    profile_ids, usages = {profile.id for profile in profiles}, {"participants": "a participant", "events": "an action"}
    steps = _select_steps().filter(~models.Q(participants=[]) | models.Q(events__icontains="agent_profile_id"))
    for step in steps:
        for field, profile_id in dict.fromkeys(step.build_definition().get_reviewer_profile_ids()):
            if profile_id in profile_ids:
                workspace = step.workflow.workspace
                description = f'{usages[field]} of {_describe_step(step)} in "{workspace}"'
                yield Reference(profile_id, workspace.id, description, "Choose another agent there first.")


@register_finder(Membership, User)
def _find_participant_references(rows: Sequence[Membership | User]) -> Iterator[Reference]:
    for row in rows:
        user_id = row.user_id if isinstance(row, Membership) else row.pk
        filters = {"workflow__workspace": row.workspace_id} if isinstance(row, Membership) else {}
        for step in _select_steps(**filters).exclude(participants=[]):
            if any(participant.get("user_id") == user_id for participant in step.participants):
                workspace = step.workflow.workspace
                description = f'{_describe_step(step)} in "{workspace}", as a participant'
                yield Reference(row.pk, workspace.id, description, "Remove that participant first.")


@register_finder(CodeHost)
def _find_code_host_references(code_hosts: Sequence[CodeHost]) -> Iterator[Reference]:
    """Only a repository that names one. Without an inferred code host, git uses the user's own credentials."""
    for repository in Repository.objects.filter(code_host__in=code_hosts).select_related("workspace"):
        assert repository.code_host_id
        description = f'the repository "{repository}" in "{repository.workspace}"'
        remedy = "Clear or change the code host there first."
        yield Reference(repository.code_host_id, repository.workspace_id, description, remedy)


@register_finder(Workflow)
def _find_subtask_workflow_references(workflows: Sequence[Workflow]) -> Iterator[Reference]:
    remedy = "Choose another workflow for those subtasks first."
    for workflow in workflows:
        for source in Workflow.objects.filter(subtask_workflow=workflow):
            yield Reference(workflow.id, source.workspace_id, f'"{source}", for its subtasks', remedy, source.id)


@register_finder(WorkflowStep)
def _find_sibling_references(steps: Sequence[WorkflowStep]) -> Iterator[Reference]:
    target_ids = {step.id for step in steps}
    for sibling in _select_steps(workflow__in={step.workflow_id for step in steps}):
        for field, step_id in dict.fromkeys(sibling.build_definition().get_references()):
            if step_id in target_ids:
                description, remedy = f'the step "{sibling}", in {field}', "Remove that reference first."
                yield Reference(step_id, sibling.workflow.workspace_id, description, remedy, sibling.id)


@register_finder(SavedPrompt)
def _find_saved_prompt_references(prompts: Sequence[SavedPrompt]) -> Iterator[Reference]:
    for workspace_id in {prompt.workspace_id for prompt in prompts}:
        ids_by_name = {prompt.name: prompt.id for prompt in prompts if prompt.workspace_id == workspace_id}
        sources = [
            *((row.id, f'the workflow "{row}"', row.prompt) for row in Workflow.objects.filter(workspace=workspace_id)),
            *((row.id, _describe_step(row), row.prompt) for row in _select_steps(workflow__workspace=workspace_id)),
            *(
                (row.id, f"the saved prompt {row}", row.content)
                for row in SavedPrompt.objects.filter(workspace=workspace_id)
            ),
        ]
        for source_id, description, text in sources:
            for name in ids_by_name.keys() & SAVED_PROMPT.findall(text):
                remedy = f"Remove @{name} from those prompts first."
                yield Reference(ids_by_name[name], workspace_id, description, remedy, source_id)


def find_queue_run_references(workspace_id: UUID) -> Iterator[Reference]:
    """The `queue_run` actions that name a task by its id, which is the `target_id`."""
    remedy = "Remove that action first, or archive the task instead."
    for step in _select_steps(workflow__workspace=workspace_id, events__icontains="task_id"):
        for actions in step.build_definition().events.values():
            for action in actions:
                if isinstance(action, QueueRun) and isinstance(action.task_id, UUID):
                    yield Reference(action.task_id, workspace_id, f"queue_run in {_describe_step(step)}", remedy)
