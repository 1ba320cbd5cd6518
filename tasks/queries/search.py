"""Text search over tasks, for the board, REST, MCP and the admin."""

from django.db.models import QuerySet

from kandev.core.search import SearchFields, search_rows
from tasks.models import Task

TASK_SEARCH_FIELDS = SearchFields(substring=("title", "description"), whole=("external_id",), uuid=("id",))


def search_tasks[Row](tasks: QuerySet[Task, Row], text: str) -> QuerySet[Task, Row]:
    return search_rows(tasks, text, TASK_SEARCH_FIELDS)
