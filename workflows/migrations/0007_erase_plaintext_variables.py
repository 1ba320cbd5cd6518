from typing import Any

from django.db import migrations


def rewrite_storage(apps: Any, schema_editor: Any) -> None:
    """Free pages, dead rows and the write-ahead log still hold the plaintext of replaced and deleted rows."""
    with schema_editor.connection.cursor() as cursor:
        if schema_editor.connection.vendor == "sqlite":
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        else:
            cursor.execute("VACUUM FULL workflows_agentprofile")


class Migration(migrations.Migration):
    atomic = False  # VACUUM cannot run in a transaction.
    dependencies = [("workflows", "0006_encrypt_profile_variables")]

    operations = [migrations.RunPython(rewrite_storage, migrations.RunPython.noop)]
