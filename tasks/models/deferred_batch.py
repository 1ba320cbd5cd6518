from django.db import models
from django.db.models import Q

from kandev.core.db.model_writer import CompiledModel
from tasks.models.task import Task


class DeferredBatch(CompiledModel):
    """Follow-up work that did not fit into its transaction. A later one deletes the row and does the work."""

    cascade_id = models.UUIDField(db_index=True)  # Shared by all the batches that follow from one change.
    workspace_ids = models.JSONField()
    kind = models.CharField(max_length=40)  # A name in `DEFERRABLE_SET_NAMES`, or a `SubtreeAction`.
    target_ids = models.JSONField()  # Of tasks, or of steps.
    # These two are the fields of a `SubtreeChange`.
    subtree_root = models.ForeignKey(Task, models.DO_NOTHING, null=True, db_constraint=False, related_name="+")
    archived_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"{self.kind} #{self.pk}"


def build_stable_tree_filter(root_id_path: str) -> Q:
    """Excludes the trees in which a subtree is partly cancelled, archived, unarchived or deleted."""
    root_ids = DeferredBatch.objects.filter(subtree_root__root_id__isnull=False).values("subtree_root__root_id")
    return ~Q(**{f"{root_id_path}__in": root_ids})
