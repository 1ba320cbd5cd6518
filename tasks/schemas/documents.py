"""The response shapes of a task's documents, for REST and MCP."""

from datetime import datetime
from typing import TypedDict
from uuid import UUID

from kandev.core.serialization import Row, select_fields


class DocumentSummary(TypedDict):
    id: UUID
    task_id: UUID
    key: str
    title: str
    author: str
    updated_at: datetime


class TaskDocument(DocumentSummary):
    content: str


SUMMARY_FIELDS = tuple(DocumentSummary.__annotations__)


def serialize_summary(row: Row) -> DocumentSummary:
    return select_fields(DocumentSummary, row)


def serialize_document(row: Row) -> TaskDocument:
    return select_fields(TaskDocument, row)
