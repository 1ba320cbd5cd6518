"""Creates the task on which an action of action_table.py applies, and makes the page that shows it stale."""

from tasks import lifecycle
from tasks.actor import Actor
from tasks.lifecycle.dispatch import run_reports
from tasks.models import Checkpoint, MergeStatus, Task, Worktree
from tasks.schemas.requests import QuestionItem
from tests.attempts.helpers import duplicate_task
from tests.board.helpers import create_running_task
from tests.board.pull_request_rows import add_pull_request, create_hosted_task
from tests.factories import (
    DONE,
    WORK,
    RepositoryFactory,
    TaskFactory,
    build_user_actor,
    create_workflow,
)
from tests.lifecycle.helpers import (
    build_action,
    build_work_step,
    move_task,
    send_message,
    set_state,
    start_task,
)
from tests.previews.helpers import create_task_with_dev_script
from tests.support.fake_runner import claim_next_turn, claim_run


def create_backlog_task(context):
    return TaskFactory(workflow=context.workflow)


def create_working_task(context):
    task, context.turn = create_running_task(context.workflow)
    return task


def create_unsignaled_task(context):
    task = create_working_task(context)
    context.turn.end()
    return task


def create_failed_task(context):
    set_state(task := create_unsignaled_task(context), "FAILED")
    return task


def create_braked_task(context):
    context.workflow.workspace.token_budget = 10
    context.workflow.workspace.save()
    task = create_working_task(context)
    context.turn.end(tokens=11)
    send_message(task, actor=Actor.for_user_agent(build_user_actor().user))
    assert claim_run() is None
    return task


def create_archived_task(context):
    return lifecycle.archive_task(create_backlog_task(context), build_user_actor())


def create_dependent_task(context):
    return TaskFactory(workflow=context.workflow, blocked_by=[create_backlog_task(context).id])


def create_task_awaiting_approval(context):
    step = build_work_step([build_action("move_to_next", requires_approval=True)])
    task = TaskFactory(workflow=create_workflow(step, WORK, DONE, workspace=context.workflow.workspace))
    save_plan(task, "v1")
    claim_next_turn(task).finish()
    return task


def create_asking_task(context):
    task = create_working_task(context)
    lifecycle.ask_question(task, context.turn.actor, [QuestionItem(prompt="Why?")])
    return task


def create_task_asking_permission(context):
    task = create_working_task(context)
    run_reports.request_permission(task.id, context.turn.claim.run_id, "Run a command", "ls")
    return task


def create_task_with_files(context):
    """Its files are on another host, so no request runs git."""
    repository = RepositoryFactory(workspace=context.workflow.workspace)
    task = TaskFactory(workflow=context.workflow, repositories=[{"repository_id": repository.id}])
    worktree = Worktree.objects.create(
        branch="kandev/a", revision="abc", merge_status=MergeStatus.UNMERGED, awaits_landing=True
    )
    worktree.checkouts.create(repository=repository, merge_status=MergeStatus.UNMERGED)
    Checkpoint.objects.create(task=task, worktree=worktree, cause="turn", revision="abc", commits={})
    set_state(task, "COMPLETED")
    Task.objects.filter(id=task.id).update(worktree=worktree, run_count=1)
    return task


def create_task_on_code_host(context):
    return create_hosted_task(context.workflow)


def create_task_with_pull_request(context):
    return add_pull_request(create_task_on_code_host(context))


def change_revision(context):
    Worktree.objects.update(revision="def")


def create_attempt(context):
    """Its sibling is archived, so that the page has one form."""
    task, sibling = duplicate_task(create_backlog_task(context), 2)
    lifecycle.archive_task(sibling.id, build_user_actor())
    return task


def create_previewable_task(context):
    return create_task_with_dev_script(workflow=context.workflow)


def create_previewed_task(context):
    return lifecycle.start_preview(create_previewable_task(context).id, build_user_actor())


def save_plan(task, content):
    lifecycle.save_plan(task.id, build_user_actor(), content=content)


def move_to_review(context):
    move_task(context.row, "Review")


def archive_task(context):
    lifecycle.archive_task(context.row.id, build_user_actor())


def unarchive_task(context):
    lifecycle.unarchive_task(context.row.id, build_user_actor())


def start_another_turn(context):
    context.turn.end()
    send_message(context.row)
    claim_next_turn(context.row)


def retry_and_complete(context):
    start_task(context.row)
    set_state(context.row, "COMPLETED")
