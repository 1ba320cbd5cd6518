"""The attachments of a turn: those that the agent receives with its prompt, and those that it asks to attach."""

from collections.abc import Mapping
from pathlib import Path

from django.db import InterfaceError, OperationalError

from kandev.core import thread_pool
from kandev.core.errors import ApplicationError, NotFound
from tasks.attachments import storage
from tasks.attachments.agent_files import store_agent_file
from tasks.attachments.delivery import deliver_files
from tasks.lifecycle.dispatch import attachment_reports
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.models import AttachmentRequest
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.client import Agent
from tasks.runner.acp.messages import Json
from tasks.runner.acp.prompt_blocks import build_attachment_blocks
from tasks.runner.run_context import RunCancelledError, RunContext, UserActionRequiredError, call_with_retry
from tasks.worktree_spec import ATTACHMENT_DIRECTORY_NAME


async def prepare_attachment_blocks(context: RunContext[TurnClaim], agent: Agent) -> list[Json]:
    """Copy the attachments into the task's home, which is in no repository. Return the blocks that follow the text."""
    claim = context.claim
    if not claim.may_have_attachments:
        return []
    directory = claim.confinement.mark_path(claim.confinement.home_directory / ATTACHMENT_DIRECTORY_NAME)

    def build_blocks() -> list[Json]:
        deliveries = deliver_files(claim.run_id, directory)
        quotes_text = get_adapter(claim.profile.agent_id).drops_media_beside_resources
        return build_attachment_blocks(deliveries, agent.prompt_capabilities, quotes_text=quotes_text)

    try:
        return await context.run_unless_stopped(thread_pool.run_in_attachment_thread(build_blocks))
    except NotFound, InterfaceError, OperationalError:
        raise RunCancelledError("An attachment could not be read from the database.") from None
    except OSError as error:
        message = f"The attachments cannot be copied for the agent: {error.strerror}. Then start the task again."
        raise UserActionRequiredError(message) from None


async def answer_attachment_requests(context: RunContext[TurnClaim], agent: Agent) -> None:
    if not context.attachment_requested.is_set():
        return
    context.attachment_requested.clear()
    for request in await call_with_retry(attachment_reports.list_open_requests, context.claim.run_id):
        try:
            await thread_pool.run_in_attachment_thread(_answer_request, request, context.claim, agent.get_mounts())
        except InterfaceError, OperationalError:
            return  # The request is still open, so the runner's loop reports it again.


def _answer_request(request: AttachmentRequest, claim: TurnClaim, private_mounts: Mapping[Path, Path]) -> None:
    try:
        attachment = store_agent_file(request.path, claim.confinement, private_mounts)
        try:
            attachment_reports.grant_request(request, attachment)
        finally:
            storage.delete_unused_upload(attachment.id)
    except ApplicationError as error:
        attachment_reports.refuse_request(request, error.message)
