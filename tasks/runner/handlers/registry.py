"""The handler of each run kind, by the type of its claim."""

from collections.abc import Mapping
from typing import Any

from tasks.lifecycle.dispatch.file_claims import (
    CheckClaim,
    Claim,
    LandClaim,
    MergeClaim,
    PushClaim,
    RestoreClaim,
    SetupClaim,
    UpdateClaim,
)
from tasks.lifecycle.dispatch.pull_request_claims import PullRequestClaim
from tasks.lifecycle.dispatch.review_claims import ReviewClaim
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.handlers.base import RunHandler
from tasks.runner.handlers.check import CheckHandler
from tasks.runner.handlers.land import LandHandler
from tasks.runner.handlers.merge import MergeHandler
from tasks.runner.handlers.prompt import PromptHandler
from tasks.runner.handlers.pull_request import PullRequestHandler
from tasks.runner.handlers.push import PushHandler
from tasks.runner.handlers.restore import RestoreHandler
from tasks.runner.handlers.review import ReviewHandler
from tasks.runner.handlers.setup import SetupHandler
from tasks.runner.handlers.update import UpdateHandler

HANDLERS: Mapping[type[Claim], type[RunHandler[Any]]] = {
    TurnClaim: PromptHandler,
    ReviewClaim: ReviewHandler,
    PullRequestClaim: PullRequestHandler,
    MergeClaim: MergeHandler,
    CheckClaim: CheckHandler,
    LandClaim: LandHandler,
    UpdateClaim: UpdateHandler,
    RestoreClaim: RestoreHandler,
    SetupClaim: SetupHandler,
    PushClaim: PushHandler,
}
