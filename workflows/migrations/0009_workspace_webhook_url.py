import django.core.validators
import kandev.core.db.encrypted_field
from django.db import migrations


class Migration(migrations.Migration):

    dependencies = [
        ('workflows', '0008_roles_and_invitations'),
    ]

    operations = [
        migrations.AddField(
            model_name='workspace',
            name='webhook_url',
            field=kandev.core.db.encrypted_field.EncryptedField(default='', validators=[django.core.validators.RegexValidator('^https?://[A-Za-z0-9.:_\\[\\]-]{1,260}([/?][!-~]{0,2000})?\\Z', 'Enter a URL such as https://chat.example/hooks/abc.')]),
        ),
    ]
