"""Routes for the documents that the agents of an office workflow write."""

from uuid import UUID

from kandev.core.api.routing import Routes
from kandev.core.pagination import Page, PageQuery
from kandev.core.types import ShortText
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.schemas.documents import TaskDocument, serialize_document

routes = Routes()


class DocumentQuery(PageQuery):
    key: ShortText = ""


@routes.add("GET", "tasks/{id}/documents", "list_documents", items_key="documents")
def list_documents(principal: TaskPrincipal, id: UUID, query: DocumentQuery) -> Page[TaskDocument]:
    """Lists the task's documents with their content, ordered by key. `key` selects one."""
    documents = permissions.get_task(principal, id).documents.all()
    return query.serialize_page(documents.filter(key=query.key) if query.key else documents, serialize_document)
