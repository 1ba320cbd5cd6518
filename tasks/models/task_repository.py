from django.db import models

from kandev.core.db.model_writer import CompiledModel
from kandev.core.types import MAX_NAME
from workflows.models import Repository


class TaskRepository(CompiledModel):
    """A repository that a task works in."""

    task = models.ForeignKey("Task", models.CASCADE, related_name="repository_links", db_index=False)
    repository = models.ForeignKey(Repository, models.PROTECT, related_name="task_links")
    base_branch = models.CharField(max_length=MAX_NAME, blank=True)  # Empty: the parent's branch, or the default.

    class Meta:
        ordering = ("id",)
        verbose_name_plural = "task repositories"
        constraints = [models.UniqueConstraint(fields=["task", "repository"], name="one_link_per_repository")]

    def __str__(self) -> str:
        return f"{self.task} in {self.repository}"
