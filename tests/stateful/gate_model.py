"""A reference model of one task under required checks and an approval, with launched and attached agents.

It imports no product code.
"""

from dataclasses import dataclass, field

# BUILD and REVIEW start an agent, and require its signal and a check. REVIEW's move requires an approval too.
BUILD, REVIEW, DONE = range(3)
WORKTREE = "worktree"  # The directory of a launched agent. An attached agent has a directory of its own.


@dataclass
class Run:
    visit: int
    is_stopped: bool = False


@dataclass
class Task:
    step: int = BUILD
    visit: int = 1
    prompts: list = field(default_factory=lambda: ["entry"])
    is_prompted: bool = False
    directory: str = WORKTREE
    session_visit: int | None = None  # The latest visit that the agent has been told of.
    is_connected: bool = False
    turn: Run | None = None
    signal_source: str | None = None
    # Set from the step's completion until its check has a result: the directory that has the completed work.
    directory_to_check: str | None = None
    running_check: Run | None = None
    awaits_approval: bool = False
    has_worktree: bool = False
    queued_commit_count: int = 0  # A task that completes has the uncommitted work in its worktree committed.

    @property
    def is_open(self):
        return self.step != DONE

    @property
    def is_attached(self):
        return self.directory != WORKTREE

    @property
    def has_queued_check(self):
        return bool(self.directory_to_check) and not (self.turn or self.running_check or self.queued_commit_count)

    @property
    def next_run_kind(self):
        if self.turn or self.running_check:
            return None
        if self.queued_commit_count:
            return "commit"
        return "check" if self.has_queued_check else "prompt" if self.prompts else None

    @property
    def may_signal(self):
        return self.is_open and self.session_visit == self.visit

    def move(self, step):
        if step == self.step:
            return
        self.step, self.visit, self.is_prompted = step, self.visit + 1, False
        self.withdraw_signal()
        self._stop_check()
        self.queued_commit_count += step == DONE and self.has_worktree and not self.is_attached
        self.prompts = [kind for kind in self.prompts if kind == "message"] + ["entry"] * self.is_open

    def withdraw_signal(self):
        self.signal_source = self.directory_to_check = None
        self.awaits_approval = False

    def enqueue_message(self):
        self.withdraw_signal()
        self.prompts.append("message")

    def take_prompt(self):
        self.prompts.remove(min(self.prompts, key=lambda kind: kind != "entry"))
        self.withdraw_signal()
        self.session_visit, self.is_prompted = self.visit, True

    def begin_turn(self):
        self.take_prompt()
        self.turn, self.has_worktree = Run(self.visit), True

    def begin_check(self):
        self.running_check = Run(self.visit)
        self.has_worktree |= self.directory_to_check == WORKTREE

    def end_turn(self):
        turn, self.turn = self.turn, None
        if turn.visit == self.visit and self.signal_source:
            self._complete_turn()

    def signal(self):
        """Return whether the signal is new. That of an attached agent also ends its turn."""
        if self.signal_source:
            return False
        self.signal_source = "agent"
        if self.is_attached:
            if self.is_prompted:  # A reconnect repeats the step's prompt, which the agent has already read.
                self.prompts = [kind for kind in self.prompts if kind != "entry"]
            self._complete_turn()
        return True

    def complete_manually(self):
        self.signal_source, self.prompts = "person", [kind for kind in self.prompts if kind == "message"]
        if not self.turn or self.turn.visit != self.visit:
            self.directory_to_check = self.directory

    def finish_check(self, *, has_passed):
        check, self.running_check = self.running_check, None
        if check.is_stopped or not self.directory_to_check:
            return
        self.directory_to_check = None
        if not has_passed:
            self.signal_source = None
            self.prompts.append("check_failed")
        elif self.step == BUILD:
            self.move(REVIEW)
        else:
            self.awaits_approval = True

    def attach(self, directory):
        is_new_session = not self.is_attached
        if self.directory_to_check not in (None, directory):  # The check must not pass on other files.
            self.withdraw_signal()
            self._stop_check()
        if is_new_session:
            self.signal_source = None
        self.directory, self.session_visit, self.is_connected = directory, self.visit, True
        is_busy = self.prompts or self.directory_to_check or self.signal_source or self.awaits_approval
        if self.is_open and not is_busy and not self._has_live_check and (is_new_session or self.is_prompted):
            self.prompts.append("entry")

    def collect_prompts(self):
        """Return the number of prompts in an attached agent's tool result."""
        prompt_count = len(self.prompts) if self.next_run_kind == "prompt" else 0
        for _ in range(prompt_count):
            self.take_prompt()
        is_told_of_move = not prompt_count and self.session_visit != self.visit
        self.session_visit, self.is_connected = self.visit, True
        return prompt_count + is_told_of_move

    def start(self):
        """Switch to a launched agent, unless the attached agent's work is being checked."""
        if self.is_attached and self.directory_to_check:
            return
        self.directory, self.is_connected = WORKTREE, False
        if not (self.prompts or self.turn or self.has_queued_check or self._has_live_check):
            self.withdraw_signal()
            self.prompts.append("entry")

    @property
    def _has_live_check(self):
        return bool(self.running_check) and not self.running_check.is_stopped

    def _complete_turn(self):
        if self.signal_source == "agent" and {"entry", "message"} & set(self.prompts):
            self.withdraw_signal()
        elif not self.awaits_approval:
            self.directory_to_check = self.directory

    def _stop_check(self):
        if self.running_check:
            self.running_check.is_stopped = True
