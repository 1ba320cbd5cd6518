from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("tasks", "0006_move_checkouts")]

    operations = [migrations.RemoveField("worktree", name) for name in ("bases", "first_commit", "last_commit", "repository")]
