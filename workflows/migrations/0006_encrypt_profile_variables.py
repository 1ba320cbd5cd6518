import json
from typing import Any

from django.db import migrations, models

from kandev.core.db.encrypted_field import EncryptedField


def encrypt_variables(apps: Any, schema_editor: Any) -> None:
    profiles = apps.get_model("workflows", "AgentProfile").objects
    for profile_id, text in list(profiles.values_list("id", "env_vars")):
        profiles.filter(id=profile_id).update(env_vars=EncryptedField().get_prep_value(json.loads(text)))


def decrypt_variables(apps: Any, schema_editor: Any) -> None:
    profiles, field = apps.get_model("workflows", "AgentProfile").objects, EncryptedField()
    for profile_id, text in list(profiles.values_list("id", "env_vars")):
        profiles.filter(id=profile_id).update(env_vars=json.dumps(field.decrypt_value(field.from_db_value(text))))


class Migration(migrations.Migration):
    dependencies = [("workflows", "0005_decode_large_floats")]

    operations = [
        migrations.AlterField("agentprofile", "env_vars", models.TextField()),
        migrations.RunPython(encrypt_variables, decrypt_variables),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    "agentprofile", "env_vars", EncryptedField(default=dict, verbose_name="environment variables")
                )
            ]
        ),
    ]
