import uuid

import django.db.models.deletion
from django.db import migrations, models

RENAMED_TASK_FIELDS = {
    "brake": "limit_reason",
    "entries": "visit_counts",
    "forgiven_cost": "budget_baseline_cost",
    "forgiven_tokens": "budget_baseline_tokens",
    "inherits_files": "shares_parent_worktree",
    "unattended_entries": "unattended_visit_counts",
    "unattended_prompts": "unattended_prompt_count",
    "unattended_tasks": "unattended_task_count",
}
LIMIT_KINDS = ("visits", "prompts", "budget", "tasks", "internal_error")


class Migration(migrations.Migration):
    """0003 fills the new tables and columns, and 0004 drops the old ones: PostgreSQL cannot do both in one transaction."""

    dependencies = [("tasks", "0001_initial"), ("workflows", "0001_initial")]

    operations = [
        *(migrations.RenameField("task", old_name, new_name) for old_name, new_name in RENAMED_TASK_FIELDS.items()),
        migrations.RenameField("tasksession", "catalog_read", "has_listed_tools"),
        migrations.CreateModel(
            name="StepVisit",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("number", models.PositiveIntegerField()),
                ("step_id", models.UUIDField()),
                ("pending_entry", models.JSONField(blank=True, null=True)),
                ("pending_move", models.JSONField(blank=True, null=True)),
                ("wip_slot", models.UUIDField(blank=True, null=True)),
                ("is_prompted", models.BooleanField(default=False)),
                ("is_turn_complete_due", models.BooleanField(default=False)),
                ("requires_new_signal", models.BooleanField(default=False)),
                ("session_mode", models.CharField(blank=True, max_length=200)),
                ("stop_reason", models.TextField(blank=True)),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="visits",
                        to="tasks.task",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("task", "number"), name="one_row_per_visit")],
                "indexes": [
                    models.Index(
                        condition=models.Q(pending_entry__isnull=False), fields=["task"], name="pending_entries"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="TaskRepository",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("base_branch", models.CharField(blank=True, max_length=200)),
                (
                    "repository",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="task_links",
                        to="workflows.repository",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="repository_links",
                        to="tasks.task",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
                "verbose_name_plural": "task repositories",
                "constraints": [models.UniqueConstraint(fields=("task", "repository"), name="one_link_per_repository")],
            },
        ),
        migrations.AddField(
            "task",
            "visit_row",
            models.ForeignKey(
                db_constraint=False,
                db_index=False,
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="tasks.stepvisit",
            ),
        ),
        migrations.AddField(
            "task",
            "limit_kind",
            models.CharField(
                blank=True, choices=[(kind, kind.replace("_", " ").title()) for kind in LIMIT_KINDS], max_length=20
            ),
        ),
        migrations.AddField("taskevent", "actor_kind", models.CharField(default="system", max_length=10)),
        migrations.AddField("taskevent", "actor_task_id", models.UUIDField(blank=True, null=True)),
    ]
