"""The rules of previews that need no process."""

from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from kandev.core.errors import Conflict
from kandev.settings.previews import validate_preview_url
from tasks import lifecycle
from tasks.lifecycle.dispatch import preview_reports
from tasks.models import Heartbeat, Preview, PreviewStatus
from tasks.models.preview import PreviewGrant
from tasks.queries.previews import get_preview_state, is_cookie_authorized
from tests.factories import UserFactory, build_user_actor
from tests.previews.helpers import create_task_with_dev_script
from workflows.models import Membership

ORIGIN = "http://task.localhost:1"


@pytest.fixture
def task(db):
    lifecycle.start_preview((task := create_task_with_dev_script()).id, build_user_actor())
    Preview.objects.update(status=PreviewStatus.RUNNING, origin=ORIGIN)
    return task


@pytest.fixture
def member_client(task):
    client = Client()
    client.force_login(Membership.objects.create(workspace=task.workspace, user=UserFactory()).user)
    return client


def get_ticket(client, task):
    location = client.get(f"/tasks/{task.id}/preview/open").headers["Location"]
    assert location.startswith(f"{ORIGIN}/")
    return location.partition("ticket=")[2].partition("&")[0]


def test_a_preview_whose_host_has_stopped_answering_is_not_shown_as_running(task):
    assert get_preview_state(task.id).url
    Heartbeat.objects.update(seen_at=timezone.now() - timedelta(hours=1))
    assert (get_preview_state(task.id).status, get_preview_state(task.id).url) == ("stopped", None)
    with pytest.raises(Conflict, match="not answering"):
        lifecycle.start_preview(task.id, build_user_actor())


def test_a_second_start_changes_nothing_and_a_report_does_not_revive_a_stopped_preview(task):
    [request] = preview_reports.list_preview_requests()
    lifecycle.start_preview(task.id, build_user_actor())
    assert preview_reports.list_preview_requests() == [request]
    lifecycle.stop_preview(task.id, build_user_actor())
    preview_reports.report_status(request, PreviewStatus.RUNNING)
    assert get_preview_state(task.id).status == "stopped"


def test_a_host_runs_a_limited_number_of_previews(task, settings):
    settings.KANDEV_MAX_PREVIEWS = 1
    with pytest.raises(Conflict, match="KANDEV_MAX_PREVIEWS=1"):
        lifecycle.start_preview(create_task_with_dev_script().id, build_user_actor())


def test_access_ends_with_the_membership(task, member_client):
    preview_id, ticket = Preview.objects.get().id, get_ticket(member_client, task)
    assert not is_cookie_authorized(preview_id, ticket)
    assert is_cookie_authorized(preview_id, cookie := preview_reports.redeem_ticket(preview_id, ticket))
    Membership.objects.filter(user=PreviewGrant.objects.get().user).delete()
    assert not is_cookie_authorized(preview_id, cookie)
    assert member_client.get(f"/tasks/{task.id}/preview/open").status_code == 404


def test_access_needs_no_shared_secret_key_and_ends_with_a_new_password(task, member_client, settings):
    preview_id, ticket = Preview.objects.get().id, get_ticket(member_client, task)
    settings.SECRET_KEY = "that of another runner host"
    assert is_cookie_authorized(preview_id, cookie := preview_reports.redeem_ticket(preview_id, ticket))
    user = PreviewGrant.objects.get().user
    user.set_unusable_password()
    user.save()
    assert not is_cookie_authorized(preview_id, cookie)


def test_a_ticket_expires(task, member_client):
    ticket = get_ticket(member_client, task)
    PreviewGrant.objects.update(created_at=timezone.now() - timedelta(minutes=2))
    assert not preview_reports.redeem_ticket(Preview.objects.get().id, ticket)


def test_a_member_can_copy_the_branch_but_sees_no_path(task, member_client, settings):
    page = member_client.get(f"/tasks/{task.id}/preview").text
    assert "Copy the branch" in page
    assert str(settings.DATA_DIR) not in page


@pytest.mark.parametrize(
    ("preview_url", "server_url", "is_accepted"),
    [
        ("https://*.previews.example", "https://kandev.example", True),
        ("https://*.previews.co.uk", "https://kandev.team.co.uk", True),
        ("http://*.localhost:8001", "http://localhost:8000", True),
        ("https://*.previews.team.example", "https://kandev.team.example", False),
        ("https://*.kandev.example:8443", "https://kandev.example", False),
        ("http://*.kandev:8001", "http://kandev:8000", False),
        ("https://previews.example", "https://kandev.example", False),
    ],
)
def test_the_preview_url_is_a_wildcard_on_another_site(preview_url, server_url, is_accepted):
    if is_accepted:
        assert validate_preview_url(preview_url, server_url) == preview_url
    else:
        with pytest.raises(SystemExit, match="KANDEV_PREVIEW_URL"):
            validate_preview_url(preview_url, server_url)
