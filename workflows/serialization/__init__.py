"""Workflow files: YAML or JSON, versions 1 to 3."""

from workflows.serialization.codec import MAX_BYTES
from workflows.serialization.exporter import export_document
from workflows.serialization.importer import ImportReport, duplicate_workflow, import_document
from workflows.serialization.parser import InvalidDocumentError

__all__ = [
    "MAX_BYTES",
    "ImportReport",
    "InvalidDocumentError",
    "duplicate_workflow",
    "export_document",
    "import_document",
]
