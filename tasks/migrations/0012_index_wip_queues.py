from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def mark_pending_entries(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    tasks = apps.get_model("tasks", "Task").objects.using(schema_editor.connection.alias)
    tasks.filter(visit_row__pending_entry__isnull=False).update(has_pending_entry=True)


class Migration(migrations.Migration):
    dependencies = [("tasks", "0011_add_sandbox_settings")]

    operations = [
        migrations.AddField(
            model_name="task", name="has_pending_entry", field=models.BooleanField(default=False, editable=False)
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(
                    ("archived_at__isnull", True), ("finished_at__isnull", True), ("awaits_predecessors", False)
                ),
                fields=["workflow_step", "has_pending_entry", "archived_at", "finished_at", "entered_at", "id"],
                name="wip_queue_of_step",
            ),
        ),
        migrations.RunPython(mark_pending_entries, migrations.RunPython.noop),
    ]
