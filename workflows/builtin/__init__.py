"""The workflows that a new workspace starts with."""

from pathlib import Path

from kandev.core.errors import ValidationFailed
from workflows.models import Workspace
from workflows.serialization.importer import ImportReport, store_documents
from workflows.serialization.parser import parse_document

# A workspace's oldest workflow is its default.
WORKFLOW_NAMES = ("kanban", "plan-and-build", "delegate", "build-and-review", "pull-request", "subtask")
WORKFLOW_FILES = tuple(Path(__file__).with_name(f"{name}.yml") for name in WORKFLOW_NAMES)


def read_workflow_file(name: str) -> bytes:
    if name not in WORKFLOW_NAMES:
        raise ValidationFailed(f'No built-in workflow is named "{name}". Choose from: {", ".join(WORKFLOW_NAMES)}.')
    return WORKFLOW_FILES[WORKFLOW_NAMES.index(name)].read_bytes()


def install_builtin_workflows(workspace: Workspace) -> ImportReport:
    """Import each built-in workflow whose name is not used in `workspace`."""
    return store_documents(workspace, [parse_document(path.read_bytes()) for path in WORKFLOW_FILES])
