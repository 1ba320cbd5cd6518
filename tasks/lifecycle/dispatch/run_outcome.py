"""How a run ended, as the runner reports it."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from tasks.worktree_spec import WorktreeSpec


class RunOutcome(Enum):
    FINISHED = auto()
    HALTED = auto()  # The agent ended its turn before the work was done: a token limit, a refusal, a denied permission.
    FAILED = auto()
    LOST = auto()  # The runner stopped, or its lease expired.
    RATE_LIMITED = auto()
    UNAVAILABLE = auto()  # The model's API is overloaded or unreachable.
    REMOTE_UNAVAILABLE = auto()  # A git remote or a code host is unreachable.
    USER_ACTION_REQUIRED = auto()  # A retry cannot succeed until a user fixes the cause.


@dataclass(frozen=True, kw_only=True)
class RunResult:
    outcome: RunOutcome
    error: str = ""
    was_prompt_sent: bool = True  # False if the turn ended after its prompt was built, but before it was sent.
    retry_at: datetime | None = None
    retry_note: str = ""  # Added to the prompt of the next attempt.
    keeps_conversation: bool = False  # The session stays resumable even if this failure is the run's last.
    denied_plan_exit: bool = False  # We denied a request to leave plan mode, which may have ended the turn early.
    missed_host_answer: bool = False  # A request for a host was made, and no connection got its answer.
    keeps_process: bool = False
    forgets_cancelled_turn: bool = False  # The agent drops a cancelled turn, with its prompt, from its history.
    tokens: int = 0
    # The session's running totals, as agents report them.
    session_tokens: int | None = None
    session_cost: float | None = None
    worktree: WorktreeSpec | None = None  # The files as the turn has left them.
