import uuid
from typing import Any

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


def copy_members(apps: Any, schema_editor: Any) -> None:
    """Every member could edit the workspace's workflows and settings, which now takes the role admin."""
    Membership = apps.get_model("workflows", "Membership")
    old_rows = apps.get_model("workflows", "Workspace").members.through.objects.order_by("id")
    Membership.objects.bulk_create(
        Membership(workspace_id=row.workspace_id, user_id=row.user_id, role="admin") for row in old_rows
    )


def restore_members(apps: Any, schema_editor: Any) -> None:
    OldRow = apps.get_model("workflows", "Workspace").members.through
    memberships = apps.get_model("workflows", "Membership").objects.all()
    OldRow.objects.bulk_create(OldRow(workspace_id=row.workspace_id, user_id=row.user_id) for row in memberships)


class Migration(migrations.Migration):

    dependencies = [
        ('workflows', '0007_erase_plaintext_variables'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Invitation',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ('created_at', models.DateTimeField(auto_now_add=True)),
                ('updated_at', models.DateTimeField(auto_now=True)),
                ('role', models.CharField(choices=[('member', 'Member'), ('admin', 'Admin')], default='member', help_text="A member works on tasks. An admin also edits the workspace's workflows, settings and members.", max_length=10)),
                ('name', models.CharField(blank=True, help_text="A label, such as the recipient's name.", max_length=200)),
                ('hash', models.CharField(editable=False, max_length=64, unique=True)),
                ('expires_at', models.DateTimeField()),
                ('revoked_at', models.DateTimeField(null=True)),
                ('accepted_at', models.DateTimeField(null=True)),
                ('accepted_by', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('created_by', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('workspace', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='invitations', to='workflows.workspace')),
            ],
            options={
                'ordering': ('created_at', 'id'),
            },
        ),
        migrations.CreateModel(
            name='Membership',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ('created_at', models.DateTimeField(auto_now_add=True)),
                ('updated_at', models.DateTimeField(auto_now=True)),
                ('role', models.CharField(choices=[('member', 'Member'), ('admin', 'Admin')], default='member', help_text="A member works on tasks. An admin also edits the workspace's workflows, settings and members.", max_length=10)),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='memberships', to=settings.AUTH_USER_MODEL)),
                ('workspace', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='memberships', to='workflows.workspace')),
            ],
            options={
                'verbose_name': 'member',
                'ordering': ('created_at', 'id'),
            },
        ),
        migrations.AddConstraint(
            model_name='membership',
            constraint=models.UniqueConstraint(fields=('user', 'workspace'), name='unique_membership'),
        ),
        migrations.RunPython(copy_members, restore_members),
        migrations.RemoveField(model_name='workspace', name='members'),
        migrations.AddField(
            model_name='workspace',
            name='members',
            field=models.ManyToManyField(related_name='workspaces', through='workflows.Membership', to=settings.AUTH_USER_MODEL),
        ),
    ]
