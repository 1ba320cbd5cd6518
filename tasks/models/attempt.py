from django.db import models

from tasks.models.task import Task


class Attempt(models.Model):
    """One of the tasks that do the same work with different agents. `Task.attempt_status` says which was kept."""

    task = models.OneToOneField(Task, models.CASCADE, related_name="+")
    group_id = models.UUIDField(db_index=True)
    # By repository id, the base that the group's first task resolved. Each row of a group has the same value.
    bases = models.JSONField(default=dict)

    class Meta:
        ordering = ("id",)

    def __str__(self) -> str:
        return f"{self.task_id} in {self.group_id}"
