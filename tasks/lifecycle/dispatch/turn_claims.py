"""The claim of a run in which an agent takes a turn."""

from dataclasses import dataclass, field
from uuid import UUID

from tasks.confinement import Confinement
from tasks.lifecycle.dispatch.file_claims import Claim
from workflows.models import AgentProfile


@dataclass(frozen=True, kw_only=True)
class TurnClaim(Claim):
    session_id: UUID
    profile: AgentProfile  # With the model and the options of `configure_session`.
    default_settings: dict[str, str] = field(default_factory=dict)  # To select where `profile` has no value.
    confinement: Confinement  # The worktree's, with this profile's settings.
    mcp_mode: str
    mode: str
    plan_mode: bool
    acp_session_id: str
    token_hash: str
    may_have_attachments: bool
    # Exactly one of these is set: `token` if a new process is needed, whose prompt `run_reports.begin_turn` builds.
    token: str = ""
    prompt: str = ""
