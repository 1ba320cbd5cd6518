"""Resolves the command-line arguments that name a workspace or a workflow."""

from kandev.core.errors import NotFound, ValidationFailed
from workflows.models import Workflow, Workspace


def get_workspace(name_or_id: str | None) -> Workspace:
    workspaces = list(Workspace.objects.all())
    if name_or_id:
        return get_by_name_or_id(workspaces, name_or_id, "workspace")
    if len(workspaces) != 1:
        raise ValidationFailed(
            f"Choose a workspace with --workspace: {', '.join(map(str, workspaces)) or 'there is none'}."
        )
    return workspaces[0]


def get_by_name_or_id[Row: (Workspace, Workflow)](rows: list[Row], name_or_id: str, kind: str) -> Row:
    matching_rows = [row for row in rows if name_or_id in (row.name, str(row.id))]
    if not matching_rows:
        raise NotFound(f'No {kind} is named "{name_or_id}". Choose from: {", ".join(map(str, rows))}.')
    if len(matching_rows) > 1:
        row_ids = ", ".join(str(row.id) for row in matching_rows)
        raise ValidationFailed(f'{len(matching_rows)} {kind}s are named "{name_or_id}". Give an id: {row_ids}.')
    return matching_rows[0]
