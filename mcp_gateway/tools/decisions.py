"""The tool with which a reviewer agent decides."""

from kandev.core.types import NonBlankText
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, permissions
from workflows.engine.quorum import Verdict


@register_tool("record_step_decision_kandev", Mode.REVIEW, effect=Effect.ADDS)
def record_step_decision(principal: McpPrincipal, *, decision: Verdict, reason: NonBlankText) -> Result:
    """Decide on the work that you review. Publish your findings first, and end your turn afterwards.

    The author reads `reason`. A later call replaces your decision.
    """
    with permissions.lock_task_for_update(principal, principal.own_task_id) as task:
        row = lifecycle.record_agent_decision(task, principal.actor, decision, reason)
    return {"decision_id": row.id, "decision": row.decision, "role": row.role, "step_id": row.step_id}
