"""The admin's part of the table of actions."""

from dataclasses import dataclass
from datetime import timedelta

from django.contrib.auth.models import Group
from django.urls import reverse
from django.utils import timezone

from tests.board.action_scenarios import create_archived_task, create_backlog_task, move_to_review, unarchive_task
from tests.board.action_table import Action, resolve_values
from tests.board.page_forms import FormPage
from tests.factories import ProfileFactory, RepositoryFactory, TaskFactory, UserFactory, WorkspaceFactory
from tests.lifecycle.helpers import set_state
from workflows.models import ApiToken, CodeHost, Invitation, Membership, SavedPrompt
from workflows.serialization import export_document

PASSWORD = "correct horse battery"
PASSWORD_VALUES = {"password1": PASSWORD, "password2": PASSWORD}


def get_workspace_id(context):
    return context.workflow.workspace_id


def create_invitation(context):
    expires_at = timezone.now() + timedelta(days=1)
    return Invitation.objects.create(workspace=context.workflow.workspace, hash="a", expires_at=expires_at)


def open_add_form(model, **values):
    def open_form(context):
        fields = resolve_values(context, values)
        return context.get_page(reverse(f"admin:{model}_add")).fill_form(**fields)

    return open_form


def open_row_form(route, create_row, url_suffix="", **values):
    def open_form(context):
        context.row = create_row(context)
        return context.get_page(reverse(route, args=[context.row.pk])).fill_form(url_suffix, **values)

    return open_form


def open_list_form(model, action, create_row):
    def open_form(context):
        context.row = create_row(context)
        page = context.get_page(reverse(f"admin:{model}_changelist"))
        form = page.fill_form(action=action, _selected_action=context.row.pk, index=0)
        return FormPage(form.submit()).fill_form() if action == "delete_selected" else form

    return open_form


def open_import_confirmation(context):
    context.row = context.workflow
    text = export_document([context.workflow], "yaml").replace("Backlog", "Ideas")
    page = context.get_page(reverse("admin:workflows_workflow_import"))
    return FormPage(page.fill_form(text=text, update="on", workspace=get_workspace_id(context)).submit()).fill_form()


def update_row(**values):
    def update(context):
        row = type(context.row).objects.get(pk=context.row.pk)
        for name, value in values.items():
            setattr(row, name, value)
        row.save()

    return update


@dataclass(frozen=True)
class AdminModel:
    name: str
    create_row: object
    add_values: dict
    change_values: dict | None  # None if its rows cannot be changed.
    concurrent_values: dict | None = None
    expected_change: str = 'Name is now "Theirs"'
    add_dependent_row: object = None  # Adds a row that the delete would take along.

    def list_actions(self):
        route = f"admin:{self.name}"
        make_stale, refusal = self.add_dependent_row, "other rows than the page listed"
        yield Action(f"{route}_add", open_add_form(self.name, **self.add_values))
        yield Action(f"{route}_delete", open_row_form(f"{route}_delete", self.create_row), make_stale, refusal)
        open_form = open_list_form(self.name, "delete_selected", self.create_row)
        yield Action(f"{route}_changelist:delete_selected", open_form, make_stale, refusal)
        if self.change_values:
            open_form = open_row_form(f"{route}_change", self.create_row, **self.change_values)
            make_stale = update_row(**self.concurrent_values or {"name": "Theirs"})
            yield Action(f"{route}_change", open_form, make_stale, self.expected_change)


MINE = {"name": "Mine"}
MINE_IN_WORKSPACE = {**MINE, "workspace": get_workspace_id}
MODELS = [
    AdminModel("auth_group", lambda context: Group.objects.create(name="Group"), MINE, MINE),
    AdminModel(
        "auth_user",
        lambda context: UserFactory(),
        {"username": "mine", **PASSWORD_VALUES},
        {"first_name": "Mine"},
        {"is_active": False},
        'Active is now "off"',
        lambda context: ApiToken.issue_token(context.row, "Token"),
    ),
    AdminModel("workflows_apitoken", lambda context: ApiToken.issue_token(UserFactory(), "Token")[0], MINE, None),
    AdminModel("workflows_invitation", create_invitation, MINE_IN_WORKSPACE, None),
    AdminModel(
        "workflows_membership",
        lambda context: Membership.objects.create(workspace=context.workflow.workspace, user=UserFactory()),
        {"workspace": get_workspace_id, "user": lambda context: UserFactory().id},
        {"role": "admin"},
        {"role": "admin"},
        'Role is now "admin"',
    ),
    AdminModel("workflows_agentprofile", lambda context: ProfileFactory(), {**MINE, "command": "sh"}, MINE),
    AdminModel(
        "workflows_codehost",
        lambda context: CodeHost.objects.create(kind="github", url="https://code.invalid"),
        {"kind": "gitlab", "url": "https://code.invalid"},
        MINE,
    ),
    AdminModel("workflows_workspace", lambda context: WorkspaceFactory(), MINE, MINE),
    AdminModel("workflows_workflow", lambda context: context.workflow, MINE_IN_WORKSPACE, MINE),
    AdminModel(
        "workflows_repository",
        lambda context: RepositoryFactory(workspace=context.workflow.workspace, local_path=context.checkout_path),
        {**MINE_IN_WORKSPACE, "local_path": lambda context: context.checkout_path},
        MINE,
    ),
    AdminModel(
        "workflows_savedprompt",
        lambda context: SavedPrompt.objects.create(workspace=context.workflow.workspace, name="prompt", content="a"),
        {**MINE_IN_WORKSPACE, "content": "b"},
        MINE,
    ),
    AdminModel(
        "tasks_task",
        create_backlog_task,
        {"title": "Mine", "workflow_step": lambda context: context.workflow.steps.first().id},
        {"title": "Mine"},
        {"title": "Theirs"},
        'Title is now "Theirs"',
        lambda context: TaskFactory(parent=context.row),
    ),
]


def build_list_action(model, action, create_row, make_stale):
    open_form = open_list_form(model, action, create_row)
    return Action(f"admin:{model}_changelist:{action}", open_form, make_stale, "The list was out of date")


ADMIN_ACTIONS = [
    *(action for model in MODELS for action in model.list_actions()),
    build_list_action("tasks_task", "archive_selected", create_backlog_task, move_to_review),
    build_list_action("tasks_task", "unarchive_selected", create_archived_task, unarchive_task),
    build_list_action("tasks_task", "cancel_selected", create_backlog_task, lambda c: set_state(c.row, "COMPLETED")),
    build_list_action("workflows_invitation", "revoke_selected", create_invitation, update_row(name="Theirs")),
    Action(
        "admin:workflows_workflow_duplicate",
        open_row_form("admin:workflows_workflow_change", lambda context: context.workflow, "/duplicate/"),
    ),
    Action(
        "admin:workflows_workflow_import",
        open_import_confirmation,
        update_row(description="Theirs"),
        "changed since your preview",
    ),
    Action(
        "admin:auth_user_password_change",
        open_row_form("admin:auth_user_password_change", lambda context: UserFactory(), **PASSWORD_VALUES),
    ),
    Action(
        "password",
        lambda context: context.get_page("/password").fill_form(new_password1=PASSWORD, new_password2=PASSWORD),
    ),
]
