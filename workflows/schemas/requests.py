"""Request bodies for workspaces and their configuration, shared by REST and MCP.

`records.save_record` applies the limits of `PATCH_SCHEMAS` to the admin's saves too.
Only the provided fields are applied (see `get_provided_fields`), so the effective defaults are the Django models'.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field, PlainSerializer, StringConstraints, create_model

from kandev.core.types import MAX_ITEMS, NO_NUL, JsonObject, Name, NonBlankText, RequestModel, ShortText, Text
from workflows.engine.actions import MergeStrategy
from workflows.engine.definitions import MAX_STEPS, SessionTarget
from workflows.engine.quorum import Participant
from workflows.models import AgentProfile, CodeHost, Repository, Workflow, WorkflowStep, Workspace
from workflows.models.agent_profile import Variable
from workflows.models.code_host import MAX_SECRET_LENGTH, MAX_URL_LENGTH
from workflows.models.membership import DEFAULT_INVITATION_DAYS, MAX_INVITATION_DAYS
from workflows.sandbox_settings import PublicHostList, SandboxSettings
from workflows.step_fields import STEP_FIELDS

MAX_TIMEOUT_SECONDS = 1_000_000
RoleName = Literal["member", "admin"]
Location = Annotated[str, StringConstraints(max_length=1000, pattern=NO_NUL)]
CodeHostKind = Literal["github", "gitlab", "gitea"]
CodeHostUrl = Annotated[str, StringConstraints(min_length=1, max_length=MAX_URL_LENGTH, pattern=NO_NUL)]
Secret = Annotated[str, StringConstraints(max_length=MAX_SECRET_LENGTH, pattern=NO_NUL)]


def get_provided_fields(request: BaseModel) -> dict[str, Any]:
    """Return the fields that the request set, as the `values` of `records.save_record`."""
    return request.model_dump(exclude_unset=True)


def _dump_json(value: BaseModel) -> dict[str, Any]:
    return value.model_dump(mode="json")


class WorkspacePatch(RequestModel):
    name: Name = "Workspace"
    default_agent_profile_id: UUID | None = None
    token_budget: Annotated[int, Field(ge=0, le=10**15)] | None = None
    cost_budget: Annotated[float, Field(ge=0, le=10**9)] | None = None
    webhook_url: Text = ""
    allowed_hosts: PublicHostList = Field(default_factory=list)


class NewWorkspace(WorkspacePatch):
    name: Name


class RepositoryPatch(RequestModel):
    name: Name = "Repository"
    local_path: Location = ""
    remote_url: Location = ""
    code_host_id: UUID | None = None
    push_remote: Location = ""
    default_branch: ShortText = ""
    remote: Name = "origin"
    fetch_before_start: bool = True
    merge_strategy: MergeStrategy = "merge"
    copy_files: Annotated[list[Name], Field(max_length=MAX_ITEMS)] = Field(default_factory=list)
    setup_script: Text = ""
    dev_script: Text = ""
    checks: Annotated[dict[Name, NonBlankText], Field(max_length=MAX_ITEMS)] = Field(default_factory=dict)
    timeout_seconds: Annotated[int, Field(ge=1, le=MAX_TIMEOUT_SECONDS)] = 1800
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)


class NewRepository(RepositoryPatch):
    """It needs `local_path` or `remote_url`."""

    name: Name


class CodeHostPatch(RequestModel):
    name: ShortText = ""
    kind: CodeHostKind = "github"
    url: CodeHostUrl = "https://github.com"
    token: Secret = ""
    webhook_secret: Secret = ""


class NewCodeHost(CodeHostPatch):
    kind: CodeHostKind
    url: CodeHostUrl


class ProfilePatch(RequestModel):
    name: Name = "Agent"
    agent_id: ShortText = ""
    command: Annotated[list[Text], Field(max_length=MAX_ITEMS)] = Field(default_factory=list)
    model: ShortText = ""
    mode: ShortText = ""
    config_options: Annotated[dict[Name, ShortText], Field(max_length=MAX_ITEMS)] = Field(default_factory=dict)
    env_vars: Annotated[dict[Variable, Text], Field(max_length=MAX_ITEMS)] = Field(default_factory=dict)
    env_var_changes: Annotated[dict[Variable, Text | None], Field(max_length=MAX_ITEMS)] = Field(default_factory=dict)
    auto_approve: bool = False
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)


class NewProfile(ProfilePatch):
    name: Name


class WorkflowPatch(RequestModel):
    name: Name = "Workflow"
    description: Text = ""
    prompt: Text = ""
    agent_profile_id: UUID | None = None
    style: Literal["kanban", "office"] = "kanban"
    subtask_workflow_id: UUID | None = None


class WorkflowFields(WorkflowPatch):
    name: Name


class NewWorkflow(WorkflowFields):
    workspace_id: UUID


def _build_step_model() -> type[RequestModel]:
    definitions: dict[str, Any] = {
        name: (field.build_input_type(), field.default) for name, field in STEP_FIELDS.items()
    }
    return create_model("StepFields", __base__=RequestModel, **definitions)


if TYPE_CHECKING:
    _StepFields = RequestModel
else:
    _StepFields = _build_step_model()


class StepPatch(_StepFields):
    # Only the fields whose request form differs from `StepDefinition` are declared here.
    name: Name = "Step"
    events: JsonObject = Field(default_factory=dict)
    session_target: Annotated[SessionTarget, PlainSerializer(_dump_json)] | None = None
    participants: list[Annotated[Participant, PlainSerializer(_dump_json)]] = Field([], max_length=MAX_ITEMS)


class NewStep(StepPatch):
    workflow_id: UUID
    name: Name


class StepOrder(RequestModel):
    step_ids: Annotated[list[UUID], Field(max_length=MAX_STEPS)]


class NewToken(RequestModel):
    name: ShortText = ""


class MemberPatch(RequestModel):
    role: RoleName


class NewMember(RequestModel):
    username: Name
    role: RoleName = "member"


class NewInvitation(RequestModel):
    role: RoleName = "member"
    name: ShortText = ""
    expires_in_days: Annotated[int, Field(ge=1, le=MAX_INVITATION_DAYS)] = DEFAULT_INVITATION_DAYS


class InvitationToken(RequestModel):
    token: Name


PATCH_SCHEMAS: dict[type, type[RequestModel]] = {
    Workspace: WorkspacePatch,
    Repository: RepositoryPatch,
    CodeHost: CodeHostPatch,
    AgentProfile: ProfilePatch,
    Workflow: WorkflowPatch,
    WorkflowStep: StepPatch,
}
