"""The request schemas of tasks. REST, MCP, the admin and the board all validate with these."""

import re
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AfterValidator, Field

from kandev.core.types import JsonObject, Name, NonBlankText, RequestModel, ShortText, Text, Title
from tasks.models import Priority, State
from tasks.models.attachment import MAX_ATTACHMENT_COUNT
from workflows.models.repository import BRANCH_NAME_PATTERN

MAX_BULK = 1000
MAX_PREDECESSORS = 200
MAX_BULK_LINKS = 10_000
MAX_REPOSITORIES = 10


def _validate_branch_name(name: str) -> str:
    if not re.match(BRANCH_NAME_PATTERN, name):
        raise ValueError("That is not a branch name")
    return name


BranchName = Annotated[ShortText, AfterValidator(_validate_branch_name)]


class RepositoryChoice(RequestModel):
    """Only `repository_id` and `base_branch` apply. The others are ignored, so that a response can be sent back."""

    repository_id: UUID
    base_branch: BranchName = ""
    branch: Text = ""
    base_commit: Text = ""
    head_commit: Text = ""
    pushed_commit: Text = ""
    is_push_behind: bool = False
    worktree_path: Text | None = None
    merge_status: Text = ""


class AttachmentChoice(RequestModel):
    attachment_id: UUID


def list_attachment_ids(choices: list[AttachmentChoice]) -> list[UUID]:
    return [choice.attachment_id for choice in choices]


Attachments = Annotated[list[AttachmentChoice], Field(max_length=MAX_ATTACHMENT_COUNT)]
Repositories = Annotated[list[RepositoryChoice], Field(max_length=MAX_REPOSITORIES)]
Predecessors = Annotated[list[UUID], Field(max_length=MAX_PREDECESSORS)]


class NewTask(RequestModel):
    title: Title
    description: Text = ""
    workspace_id: UUID | None = None
    workflow_id: UUID | None = None
    workflow_step_id: UUID | None = None
    parent_id: UUID | None = None
    state: State = State.CREATED
    priority: Priority = Priority.MEDIUM
    is_ephemeral: bool = False
    autopilot: bool = False
    external_id: ShortText | None = None
    agent_profile_id: UUID | None = None
    repositories: Repositories = Field(default_factory=list)
    blocked_by: Predecessors = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)
    attachments: Attachments = Field(default_factory=list)
    workspace_mode: Literal["new_workspace", "inherit_parent"] = "new_workspace"
    start_agent: bool | None = None


class TaskPatch(RequestModel):
    """Only the fields that were sent apply, so no default here is ever used."""

    title: Title = ""
    description: Text = ""
    workflow_id: UUID | None = None
    workflow_step_id: UUID | None = None
    parent_id: UUID | None = None
    state: State = State.CREATED
    priority: Priority = Priority.MEDIUM
    is_ephemeral: bool = False
    autopilot: bool = False
    agent_profile_id: UUID | None = None
    repositories: Repositories = Field(default_factory=list)
    blocked_by: Predecessors = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)
    attachments: Attachments = Field(default_factory=list)


class AttemptProfiles(RequestModel):
    agent_profile_ids: Annotated[list[UUID], Field(min_length=1, max_length=3)]


class Option(RequestModel):
    label: Title
    description: Text = ""


class QuestionItem(RequestModel):
    id: Annotated[ShortText, AfterValidator(str.strip)] = ""  # As an answer's is.
    title: ShortText = ""
    prompt: NonBlankText
    options: Annotated[list[Option], Field(max_length=20)] = Field(default_factory=list)


Questions = Annotated[list[QuestionItem], Field(min_length=1, max_length=4)]


class AnswerItem(RequestModel):
    question_id: Name
    selected_options: Annotated[list[Title], Field(max_length=20)] = Field(default_factory=list)
    custom_text: Text = ""


class Reply(RequestModel):
    """Answers to a question, or a refusal. A permission request takes the option Allow or Deny."""

    answers: Annotated[list[AnswerItem], Field(max_length=4)] = Field(default_factory=list)
    rejected: bool = False
    reject_reason: Text = ""
