"""The result of a run, as the board and the admin display it. `Run.status` is DONE even if a check has failed."""

from django.db.models import BooleanField, ExpressionWrapper, F, Q, QuerySet, TextField, Value
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Replace
from django.db.models.lookups import Exact
from django.utils import timezone

from tasks.models import Run
from tasks.queries.display_status import DisplayStatus, StatusVariant

_STATUSES: dict[str, tuple[str, StatusVariant]] = {
    Run.Status.QUEUED: ("Queued", StatusVariant.WAITING),
    Run.Status.READY: ("Queued", StatusVariant.WAITING),
    Run.Status.RUNNING: ("Running", StatusVariant.WORKING),
    Run.Status.HELD: ("Held", StatusVariant.ATTENTION),
    Run.Status.PARKED: ("Parked", StatusVariant.IDLE),
    Run.Status.DONE: ("Done", StatusVariant.DONE),
    Run.Status.FAILED: ("Failed", StatusVariant.FAILED),
    Run.Status.INTERRUPTED: ("Interrupted", StatusVariant.IDLE),
    Run.Status.CANCELLED: ("Cancelled", StatusVariant.IDLE),
    Run.Status.SUPERSEDED: ("Superseded", StatusVariant.IDLE),
}
_SUCCESS_LABELS: dict[str, str] = {Run.Kind.CHECK: "Passed", Run.Kind.MERGE: "Merged", Run.Kind.LAND: "Merged"}


def annotate_commits(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Add `is_commit`: the run is a merge of the task's own worktree, which only commits its work."""
    # SQLite stores a UUID without hyphens, and PostgreSQL prints it with them.
    own_id, merged_id = (
        Replace(Cast(value, TextField()), Value("-"), output_field=TextField())
        for value in (F("task__worktree"), KT("payload__worktree_id"))
    )
    is_commit = Q(Exact(own_id, merged_id), kind=Run.Kind.MERGE, source_id=None)
    return runs.annotate(is_commit=ExpressionWrapper(is_commit, BooleanField()))


def get_run_status(run: Run) -> DisplayStatus:
    if run.status == Run.Status.DONE:
        return _get_done_status(run)
    label, variant = _STATUSES[run.status]
    if run.status == Run.Status.CANCELLED and run.stop == Run.Stop.STOP:
        label = "Stopped"
    elif run.status == Run.Status.RUNNING and run.stop:
        label = "Stopping"
    elif variant == StatusVariant.WAITING and run.not_before > timezone.now():
        label = "Retrying"
    return DisplayStatus(label, variant, run.error)


def _get_done_status(run: Run) -> DisplayStatus:
    if failed_names := [check["name"] for check in run.result.get("checks", ()) if not check["passed"]]:
        return DisplayStatus("Failed", StatusVariant.FAILED, f"Failed checks: {', '.join(failed_names)}")
    if conflicts := run.result.get("conflicts"):
        return DisplayStatus("Conflict", StatusVariant.FAILED, f"Conflicting files: {', '.join(conflicts)}")
    if "sent_with" in run.result:
        return DisplayStatus("Sent later", StatusVariant.IDLE, "It was sent with the next message.")
    if run.error:
        return DisplayStatus("Ended early", StatusVariant.ATTENTION, run.error)
    if run.kind == Run.Kind.MERGE and not run.source_id:  # Normally it has only committed the task's own work.
        return DisplayStatus("Done", StatusVariant.DONE)
    return DisplayStatus(_SUCCESS_LABELS.get(run.kind, "Done"), StatusVariant.DONE)
