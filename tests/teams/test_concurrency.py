import pytest
from django.contrib.auth.models import User

from kandev.core.errors import ApplicationError
from tasks.authentication import build_user_principal
from tests.factories import WorkspaceFactory, create_invitation, create_member
from tests.lifecycle.concurrency import run_concurrently
from tests.teams.helpers import build_sign_up_data, create_client, get_roles
from workflows.models import Role
from workflows.services import members

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("usernames", ["abcd", "aaaa"])
def test_concurrent_sign_ups_with_one_link_create_one_account(usernames):
    workspace, statuses = WorkspaceFactory(), []
    _, secret = create_invitation(create_member(workspace, "admin"), workspace)

    def sign_up(username):
        statuses.append(create_client().post(f"/invitations/{secret}", build_sign_up_data(username)).status_code)

    run_concurrently(*(lambda username=username: sign_up(username) for username in usernames))

    assert (statuses.count(302), max(statuses) < 500, User.objects.count(), len(get_roles(workspace))) == (
        1,
        True,
        2,
        2,
    )


def test_two_admins_who_demote_each_other_leave_one():
    workspace, errors = WorkspaceFactory(), []
    first, second = create_member(workspace, "admin"), create_member(workspace, "admin")

    def demote_user(caller, user):
        try:
            members.set_role(build_user_principal(caller), user.memberships.get().id, Role.MEMBER)
        except ApplicationError as error:
            errors.append(error.status)

    run_concurrently(lambda: demote_user(first, second), lambda: demote_user(second, first))

    assert (sorted(get_roles(workspace).values()), errors) == (["admin", "member"], [403])
