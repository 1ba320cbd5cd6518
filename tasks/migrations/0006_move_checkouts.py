"""Give each git worktree a `Checkout`. The runner converts the directory itself, in a setup run."""

from typing import Any

from django.db import migrations


def create_checkouts(apps: Any, schema_editor: object) -> None:
    Worktree, Checkout = apps.get_model("tasks", "Worktree"), apps.get_model("tasks", "Checkout")
    checkouts = []
    for worktree in Worktree.objects.filter(repository__isnull=False).select_related("repository").iterator():
        default_names = (worktree.repository.default_branch, "HEAD")
        checkouts.append(
            Checkout(
                worktree_id=worktree.id,
                repository_id=worktree.repository_id,
                base_candidates=["" if name in default_names else name for name in worktree.bases],
                state={"base_commit": worktree.first_commit, "head_commit": "" if worktree.is_prepared else worktree.last_commit},
            )
        )
    Checkout.objects.bulk_create(checkouts, 500)


class Migration(migrations.Migration):
    dependencies = [("tasks", "0005_add_checkouts_and_checkpoints")]

    operations = [migrations.RunPython(create_checkouts)]
