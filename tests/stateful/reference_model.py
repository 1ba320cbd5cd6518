"""A reference model of the two specifications and their extensions, for one workflow. It imports no product code."""

from dataclasses import dataclass, field

# WORK is gated, and queues a run on `on_children_completed`. WAIT starts no agent, and moves on that trigger.
# VERIFY is gated, ignores children, and lets a cancel complete it. DONE completes the task.
WORK, WAIT, VERIFY, DONE = range(4)
USER_MESSAGE_KINDS = ("message", "answer")


@dataclass
class Turn:
    visit: int
    is_stopped: bool = False
    is_cancelled: bool = False  # A user has completed its task.


@dataclass(eq=False)
class Task:
    parent: Task | None = field(default=None, repr=False)
    children: list = field(default_factory=list, repr=False)
    step: int = WORK
    visit: int = 1
    outcome: str | None = None
    archive_batch: object = None
    completion_cycle: int = 0
    reported_cycle: int = 0
    wake_count: int = 0
    fired_cycle_sets: list = field(default_factory=list, repr=False)
    has_session: bool = False
    prompts: list = field(default_factory=list)
    turn: Turn | None = None
    has_signal: bool = False
    has_open_question: bool = False
    question_number: int | None = None

    @property
    def is_open(self):
        return not self.outcome and not self.archive_batch

    @property
    def active_children(self):
        return [child for child in self.children if not child.archive_batch]

    @property
    def can_begin_turn(self):
        return bool(self.prompts) and not (self.turn or self.has_open_question or self.archive_batch)

    @property
    def has_current_turn(self):
        return self.is_open and self.turn.visit == self.visit and not self.turn.is_stopped

    def list_descendants(self):
        return [task for child in self.children for task in (child, *child.list_descendants())]

    def reparent(self, parent):
        if parent is self.parent:
            return
        if self.parent:
            self.parent.children.remove(self)
        if parent:
            parent.children.append(self)
        self.parent, self.reported_cycle = parent, 0

    def finish(self, outcome):
        if outcome == self.outcome:
            return
        self.completion_cycle += not self.outcome
        self.outcome = outcome
        self._clear_visit_state()
        if outcome != "COMPLETED":
            self._terminate_session()
        for task in self.list_descendants():
            if outcome == "CANCELLED" and task.is_open:
                task.finish(outcome)

    def cancel_turn_for_completion(self):
        if self.turn and not self.outcome:
            self.turn.is_cancelled = True

    def archive(self):
        batch = object()
        for task in (self, *(descendant for descendant in self.list_descendants() if descendant.is_open)):
            task.archive_batch = batch
            task._clear_visit_state()
            task._terminate_session()

    def unarchive(self):
        batch = self.archive_batch
        for task in (self, *self.list_descendants()):
            if task.archive_batch is batch:
                task.archive_batch = None

    def move(self, step):
        if step == self.step:
            return
        if self.outcome != "COMPLETED" or self.step == DONE or step in (WORK, VERIFY):
            self.outcome = None
        self.step, self.visit = step, self.visit + 1
        self._clear_visit_state()
        if self.is_open and step == DONE:
            self.finish("COMPLETED")
        elif self.is_open and step in (WORK, VERIFY):
            self.prompts.append("entry")

    def enqueue_message(self, kind):
        self.has_signal = False
        self.has_open_question = self.has_open_question and kind != "answer"
        self.prompts.append(kind)

    def begin_turn(self):
        self.prompts.remove(min(self.prompts, key=lambda kind: (kind != "answer", kind != "entry")))
        self.turn, self.has_session, self.has_signal = Turn(self.visit), True, False

    def end_turn(self, *, cancelled):
        if cancelled:
            self.prompts = []
        was_cancelled = cancelled or self.turn.is_cancelled
        is_complete = self.has_current_turn and (self.step == VERIFY if was_cancelled else self.has_signal)
        has_unread_prompt = any(kind != "wake" for kind in self.prompts)
        self.turn = None
        if is_complete and not has_unread_prompt and not self.has_open_question and self.step in (WORK, VERIFY):
            self.move(self.step + 1)
        self.has_signal = False

    def wake_if_due(self):
        children = self.active_children
        has_unreported_completion = all(child.outcome for child in children) and any(
            child.reported_cycle < child.completion_cycle for child in children
        )
        is_idle = not (self.turn or self.has_open_question or "entry" in self.prompts)
        if not (
            self.is_open and has_unreported_completion and self.step in (WORK, WAIT) and is_idle and self.has_session
        ):
            return
        for child in children:
            child.reported_cycle = child.completion_cycle
        if (cycles := {child: child.completion_cycle for child in children}) in self.fired_cycle_sets:
            return
        self.fired_cycle_sets.append(cycles)
        self.wake_count += 1
        if self.step == WAIT:
            self.move(VERIFY)
        elif "wake" not in self.prompts:
            self.prompts.append("wake")

    def _clear_visit_state(self):
        self.has_signal = self.has_open_question = False
        self.prompts = [kind for kind in self.prompts if kind in USER_MESSAGE_KINDS]

    def _terminate_session(self):
        self.prompts, self.has_session = [], False
        if self.turn:
            self.turn.is_stopped = True
