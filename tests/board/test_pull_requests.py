"""Pull requests on the card, the task page and the inbox."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tasks.board.presenters.cards import CARD_FIELDS, build_cards
from tasks.models import Checkout, Run, Task
from tasks.schemas.responses import serialize_inbox_item
from tasks.services.pull_requests import has_code_host
from tests.board.html_page import get_page
from tests.board.page_forms import FormPage
from tests.board.pull_request_rows import add_pull_request, build_check, build_review, create_hosted_task
from tests.factories import create_checkout, run_git
from tests.support.fake_runner import get_wait_reason
from workflows.models import CodeHost, Repository

pytestmark = pytest.mark.usefixtures("live_host")

MERGE = "Merge the pull request"
FAILED_CHECKS = [build_check("lint", "passed"), build_check("tests", "failed", fails_on_base=True)]


@pytest.fixture
def task(workflow):
    return create_hosted_task(workflow)


def list_links(page):
    return [attributes["href"] for tag, attributes in page.elements if tag == "a"]


@pytest.mark.parametrize(
    ("fields", "expected_buttons"),
    [
        ({}, [MERGE, "Send"]),
        ({"merge_error": "The branch is protected."}, [MERGE, "Send"]),
        ({"checks": FAILED_CHECKS}, ["Send"]),
        ({"has_conflict": True}, ["Send"]),
        ({"is_draft": True}, []),
        ({"poll_error": "The token has expired."}, []),
        ({"relation": "linked"}, []),
        ({"state": "closed"}, ["Cancel the task", "Send"]),
    ],
)
def test_the_inbox_offers_the_actions_of_each_cause(client, task, fields, expected_buttons):
    add_pull_request(task, **fields)
    page = get_page(client, "/inbox")
    assert list(page.buttons) == expected_buttons
    assert task.pull_requests.get().url in list_links(page)


def test_the_inbox_pushes_newer_work(client, task):
    add_pull_request(task)
    Checkout.objects.update(pushed_commit="0" * 40)
    get_page(client, "/inbox").submit_button("Push")
    assert task.runs.filter(kind=Run.Kind.PUSH).exists()


def test_the_dialog_queues_a_run_which_the_inbox_retries_if_it_is_held(client, task):
    form = FormPage(client.get(f"/tasks/{task.id}/pull-requests")).fill_form(draft="on")
    del form.data["auto_fix_enabled"]
    assert form.submit().status_code == 200
    expected_options = {"title": task.title, "body": None, "draft": True, "auto_fix_enabled": False}
    assert task.runs.get().payload == {"operation": "open", "auto_merge_enabled": False, **expected_options}
    task.runs.update(status=Run.Status.HELD, error="No access.")
    assert "Open the pull request Held" in get_page(client, f"/tasks/{task.id}/runs").text.replace("No access. ", "")
    page = get_page(client, "/inbox")
    assert list(page.buttons) == ["Try again", "Stop"]
    page.submit_button("Try again")
    assert task.runs.get().status == Run.Status.READY


def test_the_changes_tab_offers_pull_requests_only_with_a_code_host(client, task):
    assert "Link a pull request" in get_page(client, f"/tasks/{task.id}/diff").text
    CodeHost.objects.update(url="https://other.example")
    assert "pull request" not in get_page(client, f"/tasks/{task.id}/diff").text


def test_a_checkout_has_the_code_host_of_its_remote(task, tmp_path):
    Repository.objects.update(local_path=str(checkout := create_checkout(tmp_path / "checkout")), remote_url="")
    assert not has_code_host(task)
    run_git(checkout, "remote", "add", "origin", "git@git.example:acme/shop.git")
    assert has_code_host(task)


def test_the_tab_shows_the_hosts_state_and_no_unsafe_link_or_markup(client, task):
    checks = [*FAILED_CHECKS, build_check("<b>docs</b>", "pending", url="javascript:alert(1)")]
    reviews = [build_review("ada", "approved", commit="0"), build_review("bob", "changes_requested")]
    logs = {"tests": "<script>1</script>"}
    add_pull_request(task, checks=checks, reviews=reviews, failure_logs=logs, fix_round_count=2, url="data:,")
    page = get_page(client, f"/tasks/{task.id}/pull-request")
    assert "Failed tests Also fails on the base The end of its log <script>1</script> Pending <b>docs</b>" in page.text
    assert (
        "2 fix rounds" in page.text and "Approved earlier ada It has changed since. Changes requested bob" in page.text
    )
    assert all(url.startswith(("/", "#", "https://")) for url in list_links(page))
    page.submit_button("Auto-fix")
    assert list(task.pull_requests.values_list("auto_fix_enabled", "auto_merge_enabled")) == [(False, False)]


def test_cards_query_pull_requests_only_if_a_task_has_one(client, task):
    with CaptureQueriesContext(connection) as queries:
        build_cards(list(Task.objects.values(*CARD_FIELDS)))
    assert not any("tasks_pullrequest" in query["sql"] for query in queries)
    add_pull_request(task, checks=FAILED_CHECKS, reviews=[build_review("ada", "approved")])
    assert "#42 Open 1 check failed 1 approval" in get_page(client, f"/boards/{task.workflow_id}").text


def test_the_api_omits_the_cause(task):
    reason = serialize_inbox_item(vars(task), get_wait_reason(add_pull_request(task)))["waiting_on"]
    assert list(vars(reason)) == ["kind", "detail", "needs_person", "task_id", "question_id", "until"]


def test_the_admin_shows_the_webhook_url(admin_client, task):
    code_host = CodeHost.objects.get()
    response = admin_client.get(f"/admin/workflows/codehost/{code_host.id}/change/")
    assert f"/api/v1/code-hosts/{code_host.id}/webhook" in response.text
