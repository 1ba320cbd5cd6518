from django.urls import path

from tasks.board.views import (
    actions,
    attachments,
    board,
    changes,
    conversation,
    dependencies,
    diff_viewer,
    inbox,
    onboarding,
    previews,
    pushes,
    task_detail,
    task_forms,
)

app_name = "board"
urlpatterns = [
    path("", onboarding.show_home, name="home"),
    path("start", onboarding.handle_onboarding, name="onboarding"),
    path("boards/<uuid:workflow_id>", board.show_board, name="board"),
    path("boards/<uuid:workflow_id>/new", task_forms.create_task, name="create_task"),
    path("boards/<uuid:workflow_id>/new-list", task_forms.create_task, {"is_list": True}, name="create_task_list"),
    path("repositories/<uuid:repository_id>/branches", task_forms.list_branches, name="branches"),
    path("attachments", attachments.upload_attachment, name="upload_attachment"),
    path("attachments/<uuid:attachment_id>/content", attachments.show_content, name="attachment_content"),
    path("attachments/<uuid:attachment_id>/delete", attachments.delete_upload, name="delete_upload"),
    path("inbox", inbox.show_inbox, name="inbox"),
    path("inbox/count", inbox.count_inbox_items, name="inbox_count"),
    path("questions/<uuid:question_id>/answer", actions.answer_question, name="answer_question"),
    *(
        path(f"tasks/<uuid:task_id>{tab.path_suffix}", task_detail.show_task, {"tab": tab}, name=tab.url_name)
        for tab in task_detail.TABS
    ),
    path("tasks/<uuid:task_id>/messages", conversation.list_messages, name="messages"),
    path("tasks/<uuid:task_id>/messages/<int:seq>", conversation.show_full_message, name="message"),
    path("tasks/<uuid:task_id>/messages/<int:seq>/attachment", conversation.show_attachment, name="attachment"),
    path("tasks/<uuid:task_id>/diff", changes.show_changes, name="diff"),
    path("tasks/<uuid:task_id>/diff/files", diff_viewer.list_files, name="diff_files"),
    path("tasks/<uuid:task_id>/diff/counts", diff_viewer.count_lines, name="diff_counts"),
    path("tasks/<uuid:task_id>/diff/page", diff_viewer.show_page, name="diff_page"),
    path("tasks/<uuid:task_id>/diff/context", diff_viewer.show_context, name="diff_context"),
    path("tasks/<uuid:task_id>/diff/download", diff_viewer.download_file, name="diff_download"),
    path("tasks/<uuid:task_id>/diff/viewed", diff_viewer.set_viewed, name="diff_viewed"),
    path(
        "tasks/<uuid:task_id>/checkpoints/<uuid:checkpoint_id>/diff",
        changes.show_checkpoint_diff,
        name="checkpoint_diff",
    ),
    path("tasks/<uuid:task_id>/merge", changes.merge_task, name="merge"),
    path("tasks/<uuid:task_id>/push", pushes.push_task, name="push"),
    path("tasks/<uuid:task_id>/disk-usage", changes.show_disk_usage, name="disk_usage"),
    path("tasks/<uuid:task_id>/preview/panel", previews.show_preview_panel, name="preview_panel"),
    path("tasks/<uuid:task_id>/preview/open", previews.open_preview, name="open_preview"),
    path("tasks/<uuid:task_id>/approve", actions.approve_move, name="approve"),
    path("tasks/<uuid:task_id>/edit", task_forms.edit_task, name="edit_task"),
    path("tasks/<uuid:task_id>/subtask", task_forms.create_subtask, name="create_subtask"),
    path("tasks/<uuid:task_id>/subtask-list", task_forms.create_subtask, {"is_list": True}, name="create_subtask_list"),
    path("tasks/<uuid:task_id>/dependency", dependencies.show_dependency_form, name="dependency_form"),
    path("tasks/<uuid:task_id>/do/<slug:action>", actions.perform_action, name="action"),
]
