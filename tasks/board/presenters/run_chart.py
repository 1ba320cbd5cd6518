"""A Gantt chart of a task tree's runs. Long idle gaps are compressed, or the bars would be too narrow to see."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models.fields.json import KT
from django.utils import timezone

from tasks.board.presenters.task_tree import TaskNode
from tasks.models import Run
from tasks.queries.display_status import DisplayStatus, StatusVariant
from tasks.queries.run_status import annotate_commits, get_run_status

MAX_RUNS = 1000
# Fractions of the busy time, which is the time during which at least one run was running.
LONG_GAP_FRACTION = 0.2
COMPRESSED_GAP_FRACTION = 0.04
MIN_BAR_WIDTH_PERCENT = 0.4
_CSS_CLASSES_BY_VARIANT = {StatusVariant.WORKING: "running", StatusVariant.FAILED: "failed"}

type Interval = tuple[datetime, datetime]


@dataclass(frozen=True)
class Bar:
    x_percent: float
    width_percent: float
    seconds: float
    css_class: str = ""
    run: Run | None = None

    @property
    def status(self) -> DisplayStatus | None:
        return get_run_status(self.run) if self.run else None


@dataclass(frozen=True)
class RunChart:
    rows: list[tuple[TaskNode, list[Bar]]]
    gaps: list[Bar]
    start: datetime
    end: datetime
    is_truncated: bool


class TimeAxis:
    def __init__(self, intervals: Sequence[Interval]) -> None:
        busy_intervals = _merge_intervals(intervals)
        busy_seconds = max(sum((end - start).total_seconds() for start, end in busy_intervals), 0.001)
        self.start, self.end = busy_intervals[0][0], busy_intervals[-1][1]
        self.compressed_gaps: list[Interval] = []
        self._busy_starts = [start for start, _ in busy_intervals]
        self._busy_offsets: list[float] = []
        length, previous_end = 0.0, self.start
        for start, end in busy_intervals:
            gap_seconds = (start - previous_end).total_seconds()
            if gap_seconds > busy_seconds * LONG_GAP_FRACTION:
                self.compressed_gaps.append((previous_end, start))
                gap_seconds = busy_seconds * COMPRESSED_GAP_FRACTION
            self._busy_offsets.append(length + gap_seconds)
            length, previous_end = length + gap_seconds + (end - start).total_seconds(), end
        self._length = max(length, 0.001)

    def build_bar(self, start: datetime, end: datetime, css_class: str = "", run: Run | None = None) -> Bar:
        start_percent, end_percent = self._get_x_percent(start), self._get_x_percent(end)
        x_percent = min(start_percent, 100 - MIN_BAR_WIDTH_PERCENT)
        width_percent = max(end_percent - start_percent, MIN_BAR_WIDTH_PERCENT)
        return Bar(round(x_percent, 2), round(width_percent, 2), (end - start).total_seconds(), css_class, run)

    def _get_x_percent(self, timestamp: datetime) -> float:
        index = bisect_right(self._busy_starts, timestamp) - 1
        offset = self._busy_offsets[index] + (timestamp - self._busy_starts[index]).total_seconds()
        return 100 * offset / self._length


def _merge_intervals(intervals: Sequence[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def build_run_chart(tree: Sequence[TaskNode]) -> RunChart | None:
    started_runs = Run.objects.filter(task__in=[node.task["id"] for node in tree], started_at__isnull=False)
    started_runs = started_runs.annotate(operation=KT("payload__operation"))
    newest_runs = list(annotate_commits(started_runs).defer("text", "payload").order_by("-started_at")[: MAX_RUNS + 1])
    now = timezone.now()
    intervals = {
        run: (run.started_at, max(run.started_at, run.ended_at or now))
        for run in reversed(newest_runs[:MAX_RUNS])
        if run.started_at
    }
    if not intervals:
        return None
    axis = TimeAxis(list(intervals.values()))
    bars_by_task: dict[UUID, list[Bar]] = {node.task["id"]: [] for node in tree}
    for run, interval in intervals.items():
        bars_by_task[run.task_id].append(axis.build_bar(*interval, _get_css_class(run), run))
    rows = [(node, bars_by_task[node.task["id"]]) for node in tree]
    gaps = [axis.build_bar(*gap) for gap in axis.compressed_gaps]
    return RunChart(rows, gaps, axis.start, axis.end, is_truncated=len(newest_runs) > MAX_RUNS)


def _get_css_class(run: Run) -> str:
    variant = get_run_status(run).variant
    if variant != StatusVariant.DONE:
        return _CSS_CLASSES_BY_VARIANT.get(variant, "stopped")
    return "commit" if vars(run)["is_commit"] else run.kind
