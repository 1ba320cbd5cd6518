from django.db import migrations, models

MOVED_FIELDS = (
    *("base_branch", "halt", "pending_entry", "pending_move", "prompted_visit"),
    *("repository", "session_mode", "signal_again", "slot", "turn_complete_due"),
)


class Migration(migrations.Migration):
    dependencies = [("tasks", "0003_move_task_state")]

    operations = [
        migrations.RemoveIndex("task", "not_entered"),
        *(migrations.RemoveField("task", name) for name in MOVED_FIELDS),
        migrations.AddField(
            "task",
            "repositories",
            models.ManyToManyField(related_name="tasks", through="tasks.TaskRepository", to="workflows.repository"),
        ),
    ]
