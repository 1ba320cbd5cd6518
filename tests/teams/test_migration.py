import pytest
from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from tests.api.client import Api
from tests.factories import UserFactory
from tests.teams.helpers import create_client, get_roles
from workflows.models import ApiToken, Workspace

PREVIOUS_MIGRATION = ("workflows", "0007_erase_plaintext_variables")


@pytest.mark.slow
def test_existing_members_and_staff_keep_their_access(transactional_db):
    member, staff, outsider = UserFactory(), UserFactory(is_staff=True), UserFactory()
    staff.user_permissions.add(Permission.objects.get(codename="view_user"))
    staff_client = create_client()
    staff_client.force_login(staff, "django.contrib.auth.backends.ModelBackend")  # As stored in existing sessions.
    call_command("migrate", *PREVIOUS_MIGRATION, verbosity=0)
    try:
        workspaces = MigrationLoader(connection).project_state(PREVIOUS_MIGRATION).apps.get_model("workflows.Workspace")
        workspaces.objects.create(name="Shared").members.add(member.id, staff.id)
        workspaces.objects.create(name="Private").members.add(staff.id)
    finally:
        call_command("migrate", verbosity=0)

    shared, private = Workspace.objects.get(name="Shared"), Workspace.objects.get(name="Private")
    assert get_roles(shared) == {member.username: "admin", staff.username: "admin"}
    assert get_roles(private) == {staff.username: "admin"}
    member_api, outsider_api = (Api(ApiToken.issue_token(user)[1]) for user in (member, outsider))
    member_api("POST", f"/workspaces/{shared.id}/workflows", {"name": "New"})
    member_api.assert_error(404, "GET", f"/workspaces/{private.id}")
    member_api.assert_error(403, "POST", "/agent-profiles", {"name": "New", "command": ["true"]})
    assert outsider_api("GET", "/workspaces")["total"] == 0
    assert [staff_client.get(f"/admin/auth/user/{view}").status_code for view in ("", "add/")] == [200, 403]
