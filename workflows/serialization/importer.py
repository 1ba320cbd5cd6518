"""Store the workflows of a file in one transaction."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import UUID

from django.db import transaction

from kandev.core.errors import Conflict
from kandev.core.types import MAX_NAME
from workflows import history, pending_references, profile_matching, queries, references
from workflows.changes import read_snapshot
from workflows.lint import get_check_names, get_saved_prompt_names
from workflows.lint.findings import Finding
from workflows.models import AgentProfile, Workflow, WorkflowStep, Workspace
from workflows.participants import get_member_names
from workflows.serialization.document import VERBATIM_WORKFLOW_FIELDS, Document
from workflows.serialization.exporter import build_document
from workflows.serialization.parser import InvalidDocumentError, WorkflowDraft, build_draft, parse_document
from workflows.serialization.reviewer_binding import ReviewerBinder
from workflows.serialization.reviewers import PROFILE_ACTION_TYPES

MAX_NEW_PROFILES = 50
IMPORT_NOTE = "Imported from a file."


@dataclass
class ImportReport:
    """Workflow names by result, each change, and a warning for each lint finding and setting that was not applied."""

    workspace_id: UUID
    workspace_name: str
    created: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def import_document(
    workspace: Workspace,
    content: bytes | str,
    *,
    dry_run: bool = False,
    update: bool = False,
    may_create_profiles: bool = False,
    author: str = history.SYSTEM_AUTHOR,
) -> ImportReport:
    """A profile is executed as a command, so pass `may_create_profiles` only for staff."""
    return store_documents(
        workspace,
        [parse_document(content)],
        dry_run=dry_run,
        update=update,
        may_create_profiles=may_create_profiles,
        author=author,
    )


def store_documents(
    workspace: Workspace,
    documents: Sequence[Document],
    *,
    dry_run: bool = False,
    update: bool = False,
    may_create_profiles: bool = False,
    author: str = history.SYSTEM_AUTHOR,
) -> ImportReport:
    with transaction.atomic():
        queries.lock_workspace(workspace.id)
        importer = _Importer(workspace, update, may_create_profiles, author)
        importer.import_documents(documents)
        # A dry run imports and rolls back, so its report equals that of a real import.
        transaction.set_rollback(dry_run)
    return importer.report


def duplicate_workflow(workflow: Workflow, author: str = history.SYSTEM_AUTHOR) -> Workflow:
    """Copy `workflow` under an unused name, with the same profile ids and no tasks."""
    with transaction.atomic():
        queries.lock_workspace(workflow.workspace_id)
        used_names = set(workflow.workspace.workflows.values_list("name", flat=True))
        suffixes = (" (copy)" if number == 1 else f" (copy {number})" for number in range(1, len(used_names) + 2))
        names = (workflow.name[: MAX_NAME - len(suffix)] + suffix for suffix in suffixes)
        document = Document.model_validate(build_document([workflow]))
        copy = build_draft(document, document.workflows[0])
        if errors := [finding for finding in copy.parse_findings if finding.level == "error"]:
            raise InvalidDocumentError(errors)
        copy.workflow.name = next(name for name in names if name not in used_names)
        copy.workflow.workspace_id = workflow.workspace_id
        copy.workflow.subtask_workflow_id = workflow.subtask_workflow_id
        new_rows: list[Workflow | WorkflowStep] = [copy.workflow, *copy.steps]
        old_rows: list[Workflow | WorkflowStep] = [workflow, *workflow.steps.all()]
        for new_row, old_row in zip(new_rows, old_rows, strict=True):
            new_row.agent_profile_id, new_row.extra = old_row.agent_profile_id, old_row.extra
            if isinstance(new_row, WorkflowStep) and isinstance(old_row, WorkflowStep):
                _copy_reviewers(old_row, new_row)
        _save_draft(copy, None)
        history.record_changes(copy.workflow, None, author, f'Duplicated from "{workflow}".')
        pending_references.bind_references(copy.workflow)
        return copy.workflow


def _copy_reviewers(source: WorkflowStep, target: WorkflowStep) -> None:
    target.participants = source.participants
    for trigger, actions in target.events.items():
        for index, action in enumerate(source.events[trigger]):
            if action["type"] in PROFILE_ACTION_TYPES:
                actions[index] = action


class _Importer:
    def __init__(self, workspace: Workspace, update: bool, may_create_profiles: bool, author: str) -> None:
        self.workspace, self.update, self.author = workspace, update, author
        self.remaining_new_profiles = MAX_NEW_PROFILES if may_create_profiles else 0
        self.report = ImportReport(workspace.id, workspace.name)
        self.new_profiles: list[AgentProfile] = []
        self.profiles = list(AgentProfile.objects.all())
        self.workflows_by_name: dict[str, list[Workflow]] = {}
        for workflow in workspace.workflows.all():
            self.workflows_by_name.setdefault(workflow.name, []).append(workflow)

    def import_documents(self, documents: Sequence[Document]) -> None:
        subtask_references = []
        for draft, existing in self._build_drafts(documents):
            old_snapshot = read_snapshot(existing) if existing else None
            draft.workflow.workspace = self.workspace
            self._assign_profiles(draft, existing)
            self._assign_reviewers(draft, existing)
            workflow = _save_draft(draft, existing)
            self.workflows_by_name[workflow.name] = [workflow]
            (self.report.updated if existing else self.report.created).append(workflow.name)
            subtask_references.append((workflow, draft.source.subtask_workflow, old_snapshot))
        for workflow, name, old_snapshot in subtask_references:
            workflow.subtask_workflow = self.workflows_by_name[name][0] if name in self.workflows_by_name else None
            if name and not workflow.subtask_workflow:
                workflow.extra["subtask_workflow"] = name
                self._add_warning(
                    workflow.name, f'No workflow is named "{name}", so subtasks start in this one until one is.'
                )
            workflow.save()
            changes = history.record_changes(workflow, old_snapshot, self.author, IMPORT_NOTE)
            self._add_changes(workflow, changes or ["Nothing changes."])
        for profile in self.new_profiles:
            history.record_changes(profile, None, self.author, IMPORT_NOTE)
        for target in (*self.new_profiles, *(self.workflows_by_name[name][0] for name in self.report.created)):
            for workflow in pending_references.bind_references(target):
                if workflow.workspace_id == self.workspace.id:
                    self._add_changes(workflow, [f'Its reference to "{target}", from an earlier import, takes effect.'])

    def _add_changes(self, workflow: Workflow, changes: Sequence[str]) -> None:
        self.report.changes += [f'Workflow "{workflow.name}": {change}' for change in changes]

    def _build_drafts(self, documents: Sequence[Document]) -> list[tuple[WorkflowDraft, Workflow | None]]:
        """Return each draft to store with the workflow that it updates. Any error rejects the whole file."""
        prompt_names, check_names = get_saved_prompt_names(self.workspace.id), get_check_names(self.workspace.id)
        drafts: dict[str, tuple[WorkflowDraft, Workflow | None]] = {}
        errors = []
        for document, source in [(file, entry) for file in documents for entry in file.workflows]:
            same_name_workflows = self.workflows_by_name.get(source.name, [])
            if self.update and len(same_name_workflows) > 1:
                raise Conflict(
                    f'{len(same_name_workflows)} workflows are named "{source.name}". Rename all but one first.'
                )
            existing = same_name_workflows[0] if same_name_workflows and self.update else None
            draft = build_draft(document, source, list(existing.steps.values_list("name", "id")) if existing else ())
            findings = draft.get_findings(prompt_names, check_names)
            errors += [finding for finding in findings if finding.level == "error"]
            if source.name in drafts:
                self._add_warning(source.name, "The file has two workflows of this name, and the second is skipped.")
            if source.name in drafts or (same_name_workflows and not existing):
                self.report.skipped.append(source.name)
            else:
                drafts[source.name] = (draft, existing)
                self.report.warnings += map(str, findings)
        if errors:
            raise InvalidDocumentError(errors)
        return list(drafts.values())

    def _assign_profiles(self, draft: WorkflowDraft, existing: Workflow | None) -> None:
        current_profile_ids: dict[UUID, UUID | None] = (
            dict(existing.steps.values_list("id", "agent_profile")) if existing else {}
        )
        current_profile_ids[draft.workflow.id] = existing.agent_profile_id if existing else None
        rows: list[Workflow | WorkflowStep] = [draft.workflow, *draft.steps]
        for row in rows:
            if not (spec := row.extra.get("agent_profile")):
                continue
            step = row.name if isinstance(row, WorkflowStep) else ""
            row.agent_profile = self._resolve_profile(draft.source.name, step, spec, [current_profile_ids.get(row.id)])
            if row.agent_profile:
                del row.extra["agent_profile"]
            else:
                label = profile_matching.format_spec(spec)
                message = f'No profile matches "{label}", so the default agent runs until staff add one.'
                self._add_warning(draft.source.name, message, step)

    def _assign_reviewers(self, draft: WorkflowDraft, existing: Workflow | None) -> None:
        stored_steps, member_names = existing.steps.in_bulk() if existing else {}, get_member_names(self.workspace.id)
        findings = []
        for step in draft.steps:
            resolve = partial(self._resolve_profile, draft.source.name, step.name)
            binder = ReviewerBinder(step, stored_steps.get(step.id), draft.placeholders, resolve)
            findings += binder.bind_reviewers(self.workspace.id, member_names)
        findings = [replace(finding, workflow=draft.source.name) for finding in findings]
        if errors := [finding for finding in findings if finding.level == "error"]:
            raise InvalidDocumentError(errors)
        self.report.warnings += map(str, findings)

    def _resolve_profile(
        self,
        workflow: str,
        step: str,
        spec: profile_matching.ProfileSpec,
        preferred_ids: Sequence[UUID | None],
        excluded_ids: Collection[UUID] = (),
    ) -> AgentProfile | None:
        """Match or create a profile. A sandboxed and a plain one can have equal specs, hence `preferred_ids`."""
        candidates = {profile.id: profile for profile in self.profiles if profile.id not in excluded_ids}
        preferred_profiles = [candidates[key] for key in preferred_ids if key in candidates]
        for profiles in (preferred_profiles, list(candidates.values())):
            if profile := profile_matching.find_profile(spec, profiles):
                return profile
        is_excluded = excluded_ids and profile_matching.find_profile(spec, self.profiles)
        if is_excluded or not profile_matching.get_preset_id(spec) or not self.remaining_new_profiles:
            return None
        self.remaining_new_profiles -= 1
        profile = profile_matching.create_profile(spec)
        self.profiles.append(profile)
        self.new_profiles.append(profile)
        message = f'The profile "{profile}" is new. Check its model and mode before you run it.'
        self._add_warning(workflow, message, step)
        return profile

    def _add_warning(self, workflow: str, message: str, step: str = "") -> None:
        self.report.warnings.append(str(Finding("warning", "import", message, step, workflow)))


def _save_draft(draft: WorkflowDraft, existing: Workflow | None) -> Workflow:
    workflow = existing or draft.workflow
    for name in (*VERBATIM_WORKFLOW_FIELDS, "agent_profile_id", "extra"):
        setattr(workflow, name, getattr(draft.workflow, name))
    workflow.save()
    existing_steps: dict[UUID, WorkflowStep] = workflow.steps.in_bulk() if existing else {}
    for step in draft.steps:
        step.workflow = workflow
    WorkflowStep.objects.bulk_create(step for step in draft.steps if step.id not in existing_steps)
    for step in draft.steps:
        if existing_step := existing_steps.pop(step.id, None):
            step.created_at, step._state.adding = existing_step.created_at, False
            step.save()
    if blockers := references.list_delete_blockers(list(existing_steps.values())):
        raise Conflict(f'The file omits a step of "{workflow.name}" that is in use. {blockers[0]}')
    for step in existing_steps.values():
        step.delete()
    workflow.save()  # `bulk_create` does not renew the revision.
    return workflow
