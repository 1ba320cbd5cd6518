"""A reference model of subtask merges and landings. Files are sets of changes. It imports no product code."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Base:
    name: str
    changes: frozenset = frozenset()
    queue: list = field(default_factory=list, repr=False)  # The tasks whose landing has not ended, oldest first.


@dataclass(eq=False)
class Task:
    base: Base
    parent: Task | None = field(default=None, repr=False)
    children: list = field(default_factory=list, repr=False)
    initial_changes: frozenset = frozenset()
    changes: frozenset = frozenset()
    failure: str = ""  # Of the last attempt to merge these files.
    landing_count: int = 0
    returned_changes: frozenset | None = None  # The files whose failed landing was last sent to the agent.
    may_requeue: bool = False  # A user's merge is waiting for the agent's rework.
    must_requeue: bool = False  # And nothing has happened since that could withdraw it.
    holds_queue_position: bool = False  # Its landing did not have to wait for another of its own runs.

    @property
    def unmerged_changes(self):
        return self.changes - self.initial_changes - (self.parent or self.base).changes

    @property
    def merge_status(self):
        if self in self.base.queue:
            return "queued"
        if self.unmerged_changes:
            return self.failure or "unmerged"
        return "empty" if self.changes == self.initial_changes else "merged"

    def add_child(self):
        self.children.append(Task(self.base, self, initial_changes=self.changes, changes=self.changes))
        self.must_requeue = False
        return self.children[-1]

    def add_changes(self, changes):
        if not changes <= self.changes:
            self.changes, self.failure = self.changes | changes, ""

    def receive_message(self):
        self.may_requeue = self.must_requeue = self.root.must_requeue = False

    @property
    def root(self):
        return self.parent or self

    def merge_into_parent(self, *, has_conflict):
        self.failure = "conflict" if has_conflict else ""
        if not has_conflict:
            self.parent.add_changes(self.changes)

    def enqueue_landing(self, *, is_idle):
        self.base.queue.append(self)
        self.failure, self.holds_queue_position = "", is_idle
        self.may_requeue = self.must_requeue = False

    def list_earlier_landings(self):
        return [task for task in self.base.queue[: self.base.queue.index(self)] if task.holds_queue_position]

    def end_landing(self, outcome):
        """`outcome` is "landed", "conflict", "checks_failed", or "error" for a cause that only a user can remove."""
        self.base.queue.remove(self)
        is_repeated_failure = self.returned_changes == self.changes
        self.returned_changes = None
        if outcome == "landed":
            self.base.changes |= self.changes
            self.landing_count += 1
        elif outcome != "error":
            self.failure = outcome
            if not is_repeated_failure:
                self.returned_changes, self.may_requeue = self.changes, True
                self.must_requeue = not self.children
