"""Lay out a workflow's diagram: the steps in a row, forward jumps above it and backward moves below it."""

from dataclasses import dataclass

from kandev.core.text import format_count, truncate_text
from workflows.admin.labels import GUARDS, format_threshold
from workflows.engine.actions import Move, Trigger
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.engine.triggers import TRIGGER_SPECS

BOX_WIDTH = 140
BOX_HEIGHT = 56
BOX_GAP = 116
LANE_HEIGHT = 26
MARGIN = 8
LINE_HEIGHT = 14


@dataclass(frozen=True)
class Box:
    step: StepDefinition
    x: int
    name: str
    summary: str
    completes_task: bool


@dataclass(frozen=True)
class Arrow:
    path: str
    labels: list[tuple[int, int, str]]
    is_manual: bool = False


@dataclass(frozen=True)
class Diagram:
    boxes: list[Box]
    arrows: list[Arrow]
    left: int
    top: int
    width: int
    height: int
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT


def build_diagram(definition: WorkflowDefinition) -> Diagram:
    causes: dict[tuple[int, int], list[list[str]]] = {}
    for source_index, step in enumerate(definition.steps):
        for trigger in Trigger:
            for move in step.get_moves(trigger):
                if target := definition.get_move_target(step, move):
                    causes.setdefault((source_index, definition.step_indexes[target.id]), []).append(
                        _describe_move(definition, step, trigger, move)
                    )
        is_merged_here = step.merges_pull_request or (step.pull_request_action and not any(step.get_moves()))
        completes_on_merge = not any(step.get_moves(Trigger.PR_MERGED)) and not step.prompts_own_agent(
            Trigger.PR_MERGED
        )
        final_step = definition.steps[-1]
        if is_merged_here and completes_on_merge and step is not final_step and definition.completes_task(final_step):
            causes.setdefault((source_index, len(definition.steps) - 1), []).append(["pull request", "merged"])
    arrows = []
    lanes: dict[bool, list[set[int]]] = {True: [], False: []}
    for source_index, target_index in sorted(causes, key=lambda pair: abs(pair[0] - pair[1])):
        if target_index == source_index + 1:
            lines = [
                ("or " if cause_index and not part_index else "") + part
                for cause_index, cause in enumerate(causes[source_index, target_index])
                for part_index, part in enumerate(cause)
            ]
            arrows.append(_build_straight_arrow(source_index, lines))
        else:
            text = "; or ".join(", ".join(cause) for cause in causes[source_index, target_index])
            arrows.append(_build_routed_arrow(source_index, target_index, text, lanes[target_index > source_index]))
    for source_index, next_step in enumerate(definition.steps[1:]):
        if next_step.allow_manual_move and not any(
            start == source_index and end > source_index for start, end in causes
        ):
            arrows.append(_build_straight_arrow(source_index, ["manual"], is_manual=True))
    boxes = [
        Box(
            step,
            _get_box_x(index),
            truncate_text(step.name, 17),
            _summarize_step(definition, step),
            definition.completes_task(step),
        )
        for index, step in enumerate(definition.steps)
    ]
    above, below = (len(lanes[is_forward]) * LANE_HEIGHT + MARGIN + LINE_HEIGHT for is_forward in (True, False))
    return Diagram(
        boxes, arrows, -MARGIN, -above, _get_box_x(len(boxes)) - BOX_GAP + 2 * MARGIN, above + BOX_HEIGHT + below
    )


def _get_box_x(position: int) -> int:
    return position * (BOX_WIDTH + BOX_GAP)


def _build_straight_arrow(source_index: int, lines: list[str], *, is_manual: bool = False) -> Arrow:
    start, middle = _get_box_x(source_index) + BOX_WIDTH, BOX_HEIGHT // 2
    lines = lines if len(lines) <= 4 else [*lines[:3], "…"]
    lines_above = (len(lines) + 1) // 2
    y_positions = [
        middle + (index - lines_above + 1) * LINE_HEIGHT + (-6 if index < lines_above else 1)
        for index in range(len(lines))
    ]
    labels = [(start + BOX_GAP // 2, y, line) for y, line in zip(y_positions, lines, strict=True)]
    return Arrow(f"M{start} {middle}h{BOX_GAP - 2}", labels, is_manual)


def _build_routed_arrow(source_index: int, target_index: int, text: str, lanes: list[set[int]]) -> Arrow:
    """Route an arrow through the nearest lane that is unused over its whole span, and reserve that span."""
    span = set(range(min(source_index, target_index), max(source_index, target_index)))
    lane = next((index for index, reserved in enumerate(lanes) if not reserved & span), len(lanes))
    if lane == len(lanes):
        lanes.append(set())
    lanes[lane] |= span
    direction = 1 if target_index > source_index else -1
    edge_y = 0 if target_index > source_index else BOX_HEIGHT
    y = edge_y - direction * (lane + 1) * LANE_HEIGHT
    inset = direction * max(4, 40 - 12 * lane)
    start, end = _get_box_x(source_index) + BOX_WIDTH // 2 + inset, _get_box_x(target_index) + BOX_WIDTH // 2 - inset
    label = (
        (start + end) // 2,
        y - 5 if target_index > source_index else y + LINE_HEIGHT,
        truncate_text(text, abs(end - start) // 6 + 8),
    )
    return Arrow(f"M{start} {edge_y}V{y}H{end}V{edge_y - 2 * direction}", [label])


def _describe_move(definition: WorkflowDefinition, step: StepDefinition, trigger: Trigger, move: Move) -> list[str]:
    turn_label = "signal" if definition.requires_signal(step) else "turn ends"
    parts = [turn_label if trigger == Trigger.TURN_COMPLETE else TRIGGER_SPECS[trigger].short_title.lower()]
    if quorum := move.quorum:
        is_moved_by_decisions = trigger == Trigger.TURN_COMPLETE and not step.starts_agent
        parts = [
            *([] if is_moved_by_decisions else parts),
            f"{quorum.role}s",
            format_threshold(quorum.threshold).lower(),
        ]
    for guard, value in move.guard or ():
        if guard in GUARDS:
            parts += [label.lower() for option, label in GUARDS[guard].choices if option == value]
    return [*parts, "with approval"] if move.requires_approval else parts


def _summarize_step(definition: WorkflowDefinition, step: StepDefinition) -> str:
    flags = {
        "start": step is definition.start_step,
        "agent": step.starts_agent,
        "checks": step.required_checks,
        format_count(len(step.seats), "participant"): step.seats,
        "opens PR": step.pull_request_action,
        "merges": step.merge_action or step.merges_pull_request,
        f"max {step.wip_limit}": step.wip_limit,
        "completes": definition.completes_task(step),
    }
    return truncate_text(" · ".join(flag for flag, applies in flags.items() if applies), 24)
