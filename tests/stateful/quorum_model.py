"""A reference model of one task that two agents and a person review. It imports no product code."""

from dataclasses import dataclass, field

BUILD, REVIEW, ACCEPTED = range(3)
AGENTS = ("Codex", "Gemini")
PERSON, AUTHOR = "person", "author"


def is_reached(threshold, verdicts):
    approval_count = list(verdicts).count("approved")
    return {
        "all_approve": approval_count == 3,
        "majority_approve": approval_count >= 2,
        "n_approve:1": approval_count >= 1,
        "any_reject": len(verdicts) > approval_count,
        "all_decide": len(verdicts) == 3,
    }[threshold]


@dataclass
class Task:
    approval_threshold: str
    rejection_threshold: str
    step: int = BUILD
    prompt_count: int = 1
    is_turn_running: bool = False
    reviews: dict = field(default_factory=dict)  # By agent: queued, running or held.
    verdicts: dict = field(default_factory=dict)

    def claim_runs(self):
        """Return the names of those who start."""
        if self.is_turn_running:
            return set()
        if self.prompt_count:
            self.prompt_count, self.is_turn_running = self.prompt_count - 1, True
            return {AUTHOR}
        names = {name for name, status in self.reviews.items() if status == "queued"}
        self.reviews |= dict.fromkeys(names, "running")
        return names

    def end_turn(self, has_changed_files):
        self.is_turn_running = False
        if self.step == REVIEW and has_changed_files:
            self.verdicts, self.reviews = {}, dict.fromkeys(AGENTS, "queued")
        if self.step == BUILD and not self.prompt_count:
            self.move(REVIEW)
        else:
            self.evaluate_quorum()

    def end_review(self, name, *, is_lost):
        if name in self.verdicts:
            del self.reviews[name]
            self.evaluate_quorum()
        else:
            self.reviews[name] = "queued" if is_lost else "held"

    def evaluate_quorum(self):
        if self.step != REVIEW or self.is_turn_running or self.prompt_count:
            return
        # An agent's decision takes effect when its turn ends.
        verdicts = [verdict for name, verdict in self.verdicts.items() if self.reviews.get(name) != "running"]
        if is_reached(self.approval_threshold, verdicts):
            self.move(ACCEPTED)
        elif is_reached(self.rejection_threshold, verdicts):
            self.move(BUILD)

    def move(self, step):
        self.step, self.verdicts = step, {}
        self.reviews = dict.fromkeys(AGENTS if step == REVIEW else (), "queued")
        self.prompt_count += step == BUILD

    @property
    def needs_person(self):
        if self.is_turn_running or self.prompt_count:
            return False
        return PERSON not in self.verdicts or not self.reviews or "held" in self.reviews.values()
