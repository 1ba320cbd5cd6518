from workflows.models.agent_profile import AgentProfile
from workflows.models.api_token import ApiToken
from workflows.models.code_host import CodeHost
from workflows.models.history_entry import HistoryEntry
from workflows.models.membership import Invitation, Membership, Role
from workflows.models.repository import Repository
from workflows.models.workflow import SavedPrompt, Workflow, WorkflowStep
from workflows.models.workspace import Workspace

__all__ = [
    "AgentProfile",
    "ApiToken",
    "CodeHost",
    "HistoryEntry",
    "Invitation",
    "Membership",
    "Repository",
    "Role",
    "SavedPrompt",
    "Workflow",
    "WorkflowStep",
    "Workspace",
]
