"""The simulated participants of a step. Follows `tasks.lifecycle.rules.reviews` and `quorum`."""

from collections.abc import Iterator
from itertools import chain, repeat

from workflows.engine.actions import ReviewRequest
from workflows.engine.definitions import StepDefinition
from workflows.engine.quorum import Seat, Tally, Verdict, count_decisions
from workflows.engine.transitions import find_quorum_move
from workflows.prompts import quote_text, render_prompt_template
from workflows.simulation.scenario import Scenario, TraceLine

DEFAULT_AGENT_NAME, REASON = "(the default agent)", "(its reason)"  # Placeholders.


class SimulatedReview:
    """The review requests and the decisions of one visit."""

    def __init__(self, step: StepDefinition, scenario: Scenario) -> None:
        self.step, self.scenario = step, scenario
        self.asked_seats: set[Seat] = set()
        self.verdicts: dict[Seat, Verdict] = {}
        self.is_due = bool(step.voting_seats)

    @property
    def tallies(self) -> dict[str, Tally]:
        return count_decisions(self.step.voting_seats, {seat.key: verdict for seat, verdict in self.verdicts.items()})

    @property
    def has_quorum(self) -> bool:
        return find_quorum_move(self.step, self.tallies) is not None

    def void_decisions(self) -> None:
        self.verdicts, self.is_due = {}, bool(self.step.voting_seats)

    def request_reviews(self, action: ReviewRequest) -> Iterator[TraceLine]:
        seats = self.step.get_asked_seats(action)
        if not seats and not action.target_role:
            seats = [Seat("reviewer", action.target_profile_id, decision_required=False)]
        for seat in seats:
            if seat.is_agent:
                self.asked_seats.add(seat)
                kind = "a review" if seat in self.step.voting_seats else "an advisory review"
                yield TraceLine("note", f"A run is queued for {kind} by {self._get_name(seat)}.")

    def collect_decisions(self) -> Iterator[TraceLine]:
        """The voting seats decide in their order, until a quorum is reached."""
        self.is_due = False
        verdicts = self.scenario.decisions.pop(0) if self.scenario.decisions else ()
        for seat, verdict in zip(self.step.voting_seats, chain(verdicts, repeat(Verdict.APPROVED)), strict=False):
            if self.has_quorum:
                return
            if seat.is_agent and seat not in self.asked_seats:
                yield TraceLine("note", f"No action has asked {self._get_name(seat)} to review.")
            else:
                self.verdicts[seat] = verdict
                yield TraceLine("note", f"The {seat.role} {self._get_name(seat)} decides: {verdict}.")

    def render_decisions(self) -> str:
        entries = [
            (
                {"participant_name": self._get_name(seat), "role": seat.role, "decision": verdict.value},
                quote_text(REASON) if seat.is_agent else "",
            )
            for seat, verdict in self.verdicts.items()
        ]
        return render_prompt_template("decisions", step=self.step, entries=entries)

    def _get_name(self, seat: Seat) -> str:
        identity = seat.agent_profile_id or seat.user_id
        return self.scenario.participant_names.get(identity, str(identity)) if identity else DEFAULT_AGENT_NAME
