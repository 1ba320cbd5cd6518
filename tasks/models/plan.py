from django.db import models

from kandev.core.tokens import hash_text
from kandev.core.types import MAX_TITLE
from tasks.models.task import Task


class Plan(models.Model):
    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="plan")
    title = models.CharField(max_length=MAX_TITLE, blank=True)
    content = models.TextField()
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.title or "Plan"


def get_plan_version(content: str | None) -> str:
    """An opaque id of a plan's content. Empty if there is no plan."""
    return hash_text(content)[:16] if content else ""
