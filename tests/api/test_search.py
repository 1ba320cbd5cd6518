from urllib.parse import urlencode

import pytest

from tasks.models import Task
from tasks.queries.search import search_tasks
from tests.factories import TaskFactory
from tests.mcp_gateway.clients import InProcessClient

pytestmark = pytest.mark.django_db


@pytest.fixture
def task():
    TaskFactory(title="Unrelated")
    return TaskFactory(title='Fix the "login page" layout', description="a b c d e f g h", external_id="JIRA 7")


@pytest.mark.parametrize(
    "text",
    ["LOGIN fix", "layout g", '"login page"', "'Fix the'", '"jira 7"', 'page"', "jira 7", "a b c d e f g h a Fix the"],
)
def test_words_phrases_and_external_ids_match(task, text):
    assert list(search_tasks(Task.objects.all(), text)) == [task]


@pytest.mark.parametrize("text", ["login missing", '"page login"', "JIRA", "%", "a b c d e f g h a b missing"])
def test_a_term_without_a_match_excludes_the_task(task, text):
    assert not search_tasks(Task.objects.all(), text)


def test_an_id_matches_its_task_and_tasks_that_mention_it(task):
    referrer = TaskFactory(description=f"Follows {task.id}")
    assert set(search_tasks(Task.objects.all(), f" {task.id} ")) == {task, referrer}


def test_blank_text_matches_every_task(task):
    assert search_tasks(Task.objects.all(), " ").count() == 2


@pytest.mark.parametrize(
    ("stored_text", "text", "is_match"),
    [
        ("Écran", "éCRAN", True),
        ("ошибка", "ОШИБКА", True),
        ("οδός", "ΟΔΌΣ", True),
        (r"é*?[^a-z]\.(x){1}$%_", r"É*?[^A-Z]\.(X){1}$%_", True),
        *(("éa", f"é{pattern}", False) for pattern in ("*", "?", ".", "[a]", "%", "_", "|", "\\w", "(")),
    ],
)
def test_non_ascii_term_matches_literally_in_any_letter_case(stored_text, text, is_match):
    task = TaskFactory(title=f"<{stored_text}>")
    TaskFactory(workflow=task.workflow, description=f"\n{stored_text}\n")
    TaskFactory(workflow=task.workflow, external_id=stored_text)
    TaskFactory(workflow=task.workflow, external_id=f"{stored_text}2")
    assert search_tasks(Task.objects.all(), text).count() == 3 * is_match


def test_board_rest_mcp_and_admin_find_the_same_task(api, workflow, admin_client, admin_user):
    TaskFactory(workflow=workflow, title="Unrelated")
    task = TaskFactory(workflow=workflow, title="Écran", description="Größe", external_id="JIRA-7")
    for text in ("écran GRÖßE", "jira-7", str(task.id)[:8]):
        columns = admin_client.get(f"/boards/{workflow.id}", {"q": text}).context["columns"]
        assert [card.task["id"] for column in columns for card in column.cards] == [task.id]
        assert api.list_titles(f"/workflows/{workflow.id}/tasks?{urlencode({'query': text})}") == ["Écran"]
        page = InProcessClient.as_user(admin_user).call_tool("list_tasks", workflow_id=str(workflow.id), query=text)
        assert [row["title"] for row in page["tasks"]] == ["Écran"]
        assert list(admin_client.get("/admin/tasks/task/", {"q": text}).context["cl"].result_list) == [task]
