"""Response bodies for workspaces and their configuration, shared by REST and MCP.

Each function takes a `values()` row or `vars(instance)`. The OpenAPI schema is generated from the TypedDicts.
"""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict
from uuid import UUID

from kandev.core.serialization import Row, select_fields
from workflows.engine.quorum import Role
from workflows.permissions import Principal
from workflows.step_fields import STEP_FIELDS

_STAFF_REPOSITORY_FIELDS = (
    "local_path",
    "remote_url",
    "push_remote",
    "setup_script",
    "dev_script",
    "checks",
    "sandbox",
)


class ResourceResponse(TypedDict):
    id: UUID
    name: str
    created_at: datetime
    updated_at: datetime


class Workspace(ResourceResponse):
    """`webhook_url` is never returned."""

    default_agent_profile_id: UUID | None
    token_budget: int | None
    cost_budget: float | None
    has_webhook_url: bool
    allowed_hosts: list[str]


class Sandbox(TypedDict):
    enabled: bool
    readable_paths: list[str]
    writable_paths: list[str]
    allowed_hosts: list[str]


class Repository(ResourceResponse):
    """The path, the URLs, the scripts, `checks` and `sandbox` are null unless the caller is staff."""

    workspace_id: UUID
    local_path: str | None
    remote_url: str | None
    code_host_id: UUID | None
    push_remote: str | None
    default_branch: str
    remote: str
    fetch_before_start: bool
    merge_strategy: str
    copy_files: list[str]
    setup_script: str | None
    dev_script: str | None
    checks: dict[str, str] | None
    check_names: list[str]
    timeout_seconds: int
    sandbox: Sandbox | None


class CodeHost(ResourceResponse):
    """`token` and `webhook_secret` are never returned."""

    kind: Literal["github", "gitlab", "gitea"]
    url: str
    has_token: bool
    has_webhook_secret: bool


class AgentProfile(ResourceResponse):
    """`command` and `sandbox` are null unless the caller is staff. The values of `env_vars` are never returned."""

    agent_id: str
    command: list[str] | None
    model: str
    mode: str
    config_options: dict[str, str]
    env_var_names: list[str]
    auto_approve: bool
    sandbox: Sandbox | None


class Workflow(ResourceResponse):
    workspace_id: UUID
    description: str
    prompt: str
    agent_profile_id: UUID | None
    style: Literal["kanban", "office"]
    subtask_workflow_id: UUID | None


class StepParticipant(TypedDict):
    """It has either `agent_profile_id` or `user_id`."""

    role: Role
    agent_profile_id: NotRequired[UUID]
    user_id: NotRequired[int]
    decision_required: bool


def _get_step_annotations() -> dict[str, Any]:
    annotations = {name: field.output_type for name, field in STEP_FIELDS.items()}
    stored_types = {
        "events": dict[str, Any],
        "session_target": dict[str, Any] | None,
        "participants": list[StepParticipant],
    }
    return {"workflow_id": UUID, **annotations, **stored_types}


if TYPE_CHECKING:
    _StepFields = ResourceResponse
else:
    _StepFields = TypedDict("_StepFields", {**ResourceResponse.__annotations__, **_get_step_annotations()})


class Step(_StepFields):
    pass


class Token(ResourceResponse):
    pass


def serialize_workspace(row: Row) -> Workspace:
    return select_fields(Workspace, row, has_webhook_url=bool(row["webhook_url"]))


def serialize_repository(row: Row, principal: Principal) -> Repository:
    redacted_fields = {} if principal.is_staff else dict.fromkeys(_STAFF_REPOSITORY_FIELDS)
    return select_fields(Repository, row, check_names=sorted(row["checks"]), **redacted_fields)


def serialize_code_host(row: Row) -> CodeHost:
    return select_fields(CodeHost, row, has_token=bool(row["token"]), has_webhook_secret=bool(row["webhook_secret"]))


def serialize_profile(row: Row, principal: Principal) -> AgentProfile:
    redacted_fields = {} if principal.is_staff else dict.fromkeys(("command", "sandbox"))
    return select_fields(AgentProfile, row, env_var_names=sorted(row["env_vars"]), **redacted_fields)


def serialize_workflow(row: Row) -> Workflow:
    return select_fields(Workflow, row)


def serialize_step(row: Row) -> Step:
    return select_fields(Step, row)


def serialize_token(row: Row) -> Token:
    return select_fields(Token, row)
