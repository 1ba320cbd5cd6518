import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('workflows', '0002_agent_preset_choices'),
    ]

    operations = [
        migrations.AlterField(
            model_name='repository',
            name='default_branch',
            field=models.CharField(blank=True, help_text='The base branch of new tasks. Empty means the checked-out branch.', max_length=200, validators=[django.core.validators.RegexValidator('\\A(?![-/.])(?!.*(?:\\.\\.|//|@\\{|/\\.))[^\\x00-\\x20\\x7f~^:?*\\[\\\\]*(?<![/.])\\Z', '%(value)r is not a valid git branch name.')]),
        ),
    ]
