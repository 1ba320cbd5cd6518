from django.db import migrations, models

import workflows.agent_presets


class Migration(migrations.Migration):
    dependencies = [("workflows", "0001_initial")]

    operations = [
        migrations.AlterField(
            model_name="agentprofile",
            name="agent_id",
            field=models.CharField(
                blank=True, choices=workflows.agent_presets.get_preset_choices, max_length=40, verbose_name="agent"
            ),
        ),
    ]
