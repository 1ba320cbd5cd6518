"""Every action of the board and the inbox; admin_action_table.py has the rest. See test_repeated_actions.py."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tasks.models import Task
from tests.board.action_scenarios import (
    archive_task,
    change_revision,
    create_archived_task,
    create_asking_task,
    create_attempt,
    create_backlog_task,
    create_braked_task,
    create_dependent_task,
    create_failed_task,
    create_previewable_task,
    create_previewed_task,
    create_task_asking_permission,
    create_task_awaiting_approval,
    create_task_on_code_host,
    create_task_with_files,
    create_task_with_pull_request,
    create_unsignaled_task,
    create_working_task,
    move_to_review,
    retry_and_complete,
    save_plan,
    start_another_turn,
    unarchive_task,
)
from tests.board.html_page import HTMX_HEADERS
from tests.board.page_forms import Form, FormPage
from tests.factories import (
    create_checkout,
)
from tests.lifecycle.helpers import (
    patch_task,
    set_state,
    start_task,
)


@dataclass(frozen=True)
class Action:
    """`route` is a URL name, and for a route with several actions `:` and the action's name."""

    route: str
    open_form: Callable[[Context], Form]
    make_stale: Callable[[Context], object] | None = None  # None if the form shows nothing that can become stale.
    expected_refusal: str = ""
    variant: str = ""


@dataclass
class Context:
    client: object
    workflow: object
    directory: object
    row: object = None  # The task or other row that the form is about.
    turn: object = None

    @cached_property
    def checkout_path(self):
        return str(create_checkout(self.directory / "checkout"))

    def get_page(self, url):
        return FormPage(self.client.get(url))


def open_task_form(create_task, page_path, url_suffix="", **values):
    """`page_path` is relative to the task's page. A callable value receives the context."""

    def open_form(context):
        context.row = create_task(context)
        fields = resolve_values(context, values)
        page = context.get_page("/inbox" if page_path == "inbox" else f"/tasks/{context.row.id}{page_path}")
        return page.fill_form(url_suffix, **fields)

    return open_form


def resolve_values(context, values):
    return {name: value(context) if callable(value) else value for name, value in values.items()}


def build_task_action(name, create_task, page_path, make_stale, expected_refusal, variant="", **values):
    open_form = open_task_form(create_task, page_path, f"/do/{name}", **values)
    return Action(f"board:action:{name}", open_form, make_stale, expected_refusal, variant)


def open_file_form(name):
    """The Changes tab loads this form into the task's page, whose version it then has."""

    def open_form(context):
        form = open_task_form(create_task_with_files, "/changes", "/do/archive")(context)
        action_url = reverse("board:action", args=[context.row.id, name])
        assert f'hx-post="{action_url}"' in context.get_page(f"/tasks/{context.row.id}/diff").html
        form.url = action_url
        return form

    return open_form


def open_comment_form(url_suffix, **values):
    """The threads are loaded into the task's page, whose version their forms then have."""

    def open_form(context):
        page_form = open_task_form(create_backlog_task, "", "/do/archive")(context)
        context.client.post(f"/tasks/{context.row.id}/comments/new", {"body": "First"})
        form = context.get_page(f"/tasks/{context.row.id}/comments").fill_form(url_suffix, **values)
        form.headers = page_form.headers
        return form

    return open_form


def open_board_form(path, **values):
    return lambda context: context.get_page(path.format(context.workflow.id)).fill_form(
        **resolve_values(context, values)
    )


def open_token_revocation(context):
    context.get_page("/tokens").fill_form().submit()
    return context.get_page("/tokens").fill_form("/revoke")


class UploadForm(Form):
    """attachments.js sends this request. The client consumes a file, so each submission has a new one."""

    def submit(self):
        self.data = {"file": SimpleUploadedFile("build.log", b"failed")}
        return super().submit()


def open_upload(context):
    return UploadForm(context.client, reverse("board:upload_attachment"), {**HTMX_HEADERS, "Idempotency-Key": "1"})


def open_upload_deletion(context):
    upload = open_upload(context)
    return Form(context.client, reverse("board:delete_upload", args=[upload.submit().json()["id"]]), upload.headers)


def get_done_step_id(context):
    return context.workflow.steps.get(name="Done").id


FILES_CHANGED = "files have changed"
BOARD_ACTIONS = [
    build_task_action("message", create_backlog_task, "", archive_task, "it was archived", content="Hello"),
    build_task_action("move", create_backlog_task, "", move_to_review, 'moved to "Review"', step_id=get_done_step_id),
    build_task_action("start", create_backlog_task, "", move_to_review, 'moved to "Review"'),
    build_task_action("start", create_failed_task, "inbox", retry_and_complete, "moved on: it is completed", "retry"),
    build_task_action("start", create_braked_task, "inbox", retry_and_complete, "its brake was released", "brake"),
    build_task_action("cancel", create_working_task, "", start_another_turn, "has started another turn"),
    build_task_action("stop", create_working_task, "", move_to_review, 'moved to "Review"'),
    build_task_action("complete-step", create_unsignaled_task, "inbox", move_to_review, 'moved to "Review"'),
    build_task_action("give-up", create_backlog_task, "", lambda c: set_state(c.row, "COMPLETED"), "it is completed"),
    build_task_action("archive", create_failed_task, "inbox", lambda c: start_task(c.row), "it was reopened"),
    build_task_action("unarchive", create_archived_task, "", unarchive_task, "it was unarchived"),
    build_task_action(
        "add-dependency",
        create_backlog_task,
        "/dependency",
        archive_task,
        "it was archived",
        predecessor_id=lambda context: create_backlog_task(context).id,
    ),
    build_task_action(
        "remove-dependency",
        create_dependent_task,
        "",
        move_to_review,
        'moved to "Review"',
        predecessor_id=lambda context: Task.objects.exclude(id=context.row.id).get().id,
    ),
    build_task_action("keep", create_attempt, "/attempts", archive_task, "it was archived"),
    Action(
        "board:duplicate_task",
        open_task_form(
            create_working_task,
            "/duplicate",
            agent_profile_ids=lambda context: context.workflow.workspace.default_agent_profile_id,
        ),
        archive_task,
        "it was archived",
    ),
    build_task_action("start-preview", create_previewable_task, "/preview", archive_task, "it was archived"),
    build_task_action("stop-preview", create_previewed_task, "/preview", archive_task, "it was archived"),
    build_task_action("restore", create_task_with_files, "/checkpoints", move_to_review, 'moved to "Review"'),
    Action("board:action:update-from-base", open_file_form("update-from-base"), move_to_review, 'moved to "Review"'),
    Action("board:action:rerun-setup", open_file_form("rerun-setup"), move_to_review, 'moved to "Review"'),
    Action("board:push", open_task_form(create_task_with_files, "/diff", "/push"), change_revision, FILES_CHANGED),
    Action("board:merge", open_task_form(create_task_with_files, "inbox", "/merge"), change_revision, FILES_CHANGED),
    Action(
        "board:open_pull_request",
        open_task_form(create_task_on_code_host, "/pull-requests"),
        change_revision,
        FILES_CHANGED,
    ),
    Action(
        "board:link_pull_request",
        open_task_form(create_task_on_code_host, "/pull-requests/link", number="7"),
        archive_task,
        "archived",
    ),
    build_task_action("merge-pull-requests", create_task_with_pull_request, "inbox", change_revision, FILES_CHANGED),
    build_task_action("unlink-pull-request", create_task_with_pull_request, "/pull-request", archive_task, "archived"),
    build_task_action(
        "update-pull-request",
        create_task_with_pull_request,
        "/pull-request",
        archive_task,
        "archived",
        auto_fix_enabled="false",
    ),
    Action(
        "board:approve",
        open_task_form(create_task_awaiting_approval, "inbox", "/approve"),
        lambda context: save_plan(context.row, "v2"),
        "its plan has changed",
    ),
    Action(
        "board:answer_question",
        open_task_form(create_asking_task, "inbox", "/answer", **{"text-0": "Because."}),
        move_to_review,
        "withdrawn already",
    ),
    Action(
        "board:answer_question",
        open_task_form(create_task_asking_permission, "inbox", "/answer", **{"option-0": "0"}),
        start_another_turn,
        "withdrawn already",
        "permission",
    ),
    Action(
        "board:edit_task",
        open_task_form(create_backlog_task, "/edit", title="Mine"),
        lambda context: patch_task(context.row, title="Theirs"),
        'its title is now "Theirs"',
    ),
    Action(
        "board:create_subtask", open_task_form(create_backlog_task, "/subtask", title="A"), archive_task, "archived"
    ),
    Action(
        "board:create_subtask_list",
        open_task_form(create_backlog_task, "/subtask-list", tasks="A\nB"),
        archive_task,
        "archived",
    ),
    Action("board:upload_attachment", open_upload),
    Action("board:delete_upload", open_upload_deletion),
    Action("board:add_comment", open_comment_form("/comments/new", body="Mine"), archive_task, "it was archived"),
    Action("board:update_comment", open_comment_form("/update", body="Mine"), archive_task, "is archived"),
    Action("board:delete_comment", open_comment_form("/delete"), archive_task, "is archived"),
    Action(
        "board:review",
        open_task_form(create_task_awaiting_approval, "/review", decision="changes_requested", body="Mine"),
        lambda context: save_plan(context.row, "v2"),
        "its plan has changed",
    ),
    Action("tokens", open_board_form("/tokens", name="A")),
    Action("revoke_token", open_token_revocation),
    Action("board:create_task", open_board_form("/boards/{}/new", title="A")),
    Action("board:create_task_list", open_board_form("/boards/{}/new-list", tasks="A\nB")),
    Action(
        "board:onboarding",
        open_board_form(
            "/start",
            title="A",
            skip_agent_test="on",
            agent=lambda context: context.workflow.workspace.default_agent_profile_id,
            workflow=lambda context: context.workflow.id,
        ),
    ),
]
