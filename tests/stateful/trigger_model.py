"""A reference model of the external triggers, for one task in one workflow. It imports no product code."""

from dataclasses import dataclass, field

# HANDLING queues a run on each external trigger, and its move needs approval. IGNORING has no external trigger, and
# moves back. Both start an agent and need its signal. HANDLING configures the model, and IGNORING restores it.
HANDLING, IGNORING = range(2)


@dataclass
class Task:
    step: int = HANDLING
    visit: int = 1
    turn_visit: int | None = None
    prompts: list = field(default_factory=lambda: ["entry"])
    has_signal: bool = False
    is_complete: bool = False
    awaits_approval: bool = False
    blocker_count: int = 0
    used_percentage: int = 0
    alerted_percentage: int = 0
    pending_triggers: list = field(default_factory=list)
    fired_triggers: list = field(default_factory=list)

    @property
    def is_blocked(self):
        return bool(self.turn_visit or self.blocker_count)

    @property
    def can_begin_turn(self):
        return bool(self.prompts) and not self.is_blocked

    def request_trigger(self, trigger):
        if self.step == HANDLING:
            self.pending_triggers.append(trigger)

    def advance_clock(self):
        if not (self.is_blocked or self.prompts or self.awaits_approval):
            self.request_trigger("on_heartbeat")

    def resolve_blocker(self):
        self.blocker_count -= 1
        if not self.blocker_count:
            self.request_trigger("on_blocker_resolved")

    def send_message(self):
        if self.awaits_approval:
            self.request_trigger("on_approval_resolved")
        self._withdraw_completion()
        self.prompts.append("message")

    def approve_move(self):
        self.request_trigger("on_approval_resolved")
        self.move()

    def move(self):
        while self.pending_triggers:
            self._record_trigger()
        self._withdraw_completion()
        self.step, self.visit = 1 - self.step, self.visit + 1
        self.prompts = [kind for kind in self.prompts if kind.endswith("message")]
        self._enqueue_prompt("entry")

    def begin_turn(self):
        self.prompts.remove(min(self.prompts, key=lambda kind: kind != "entry"))
        self._withdraw_completion()
        self.turn_visit = self.visit

    def end_turn(self, used_percentage):
        self.is_complete = self.has_signal and set(self.prompts) <= {"queued"}
        self.turn_visit, self.has_signal = None, False
        self.used_percentage += used_percentage

    def apply_consequences(self):
        threshold = max(value for value in (0, 50, 80, 90, 100) if value <= self.used_percentage)
        if self.step == HANDLING and threshold > self.alerted_percentage:
            self.alerted_percentage = threshold
            self.request_trigger("on_budget_alert")
        if self.is_blocked:
            return
        while self.pending_triggers:
            if self._record_trigger() != "on_budget_alert":
                self._withdraw_completion()
            self._enqueue_prompt("queued")
        if self.is_complete and self.step == HANDLING:
            self.is_complete, self.awaits_approval = False, True
        elif self.is_complete:
            self.move()
            self.apply_consequences()

    def _record_trigger(self):
        self.fired_triggers.append(self.pending_triggers.pop(0))
        if "message" in self.prompts and "absorbing message" not in self.prompts:
            self.prompts[self.prompts.index("message")] = "absorbing message"
        return self.fired_triggers[-1]

    def _enqueue_prompt(self, kind):
        if not {"entry", "queued", "absorbing message"}.intersection(self.prompts):
            self.prompts.append(kind)

    def _withdraw_completion(self):
        self.has_signal = self.is_complete = self.awaits_approval = False
