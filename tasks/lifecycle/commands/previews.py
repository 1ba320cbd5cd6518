"""Starting and stopping a task's preview. It is not a run, so it delays no turn, check or landing."""

from uuid import UUID

from django.conf import settings

from kandev.core.errors import Conflict, ValidationFailed
from kandev.core.pubsub import Topic
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor, require_unarchived, require_user
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_git_worktree
from tasks.models import EventKind, Preview, PreviewStatus, Task
from tasks.models.preview import ACTIVE_PREVIEW_STATUSES
from tasks.queries.previews import is_host_alive
from tasks.unit_of_work import publish_on_commit


def start_preview(task: Task | UUID, actor: Actor, repository_id: UUID | None = None) -> Task:
    """Do nothing if that preview is active. `repository_id` defaults to the first that has a `dev_script`."""
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        require_unarchived(task)
        repository_id = _select_repository(task, repository_id)
        worktree = get_git_worktree(task)
        if not worktree or not worktree.is_prepared or not worktree.revision or worktree.released_at:
            raise Conflict("The task has no files to preview. It gets them when its agent starts.")
        if not is_host_alive(worktree.host):
            raise Conflict(f"The task's files are on the host {worktree.host}, whose runner is not answering.")
        active_previews = Preview.objects.filter(host=worktree.host, status__in=ACTIVE_PREVIEW_STATUSES)
        if active_previews.filter(task=task, repository=repository_id).exists():
            return task
        if active_previews.exclude(task=task).count() >= settings.KANDEV_MAX_PREVIEWS:
            raise Conflict(f"The host runs KANDEV_MAX_PREVIEWS={settings.KANDEV_MAX_PREVIEWS} previews. Stop one.")
        Preview.objects.filter(task=task).delete()
        Preview.objects.create(task=task, repository_id=repository_id, host=worktree.host)
        record_event(task, EventKind.PREVIEW_CHANGED, "Asked to start the preview.", status=PreviewStatus.QUEUED)
        publish_on_commit(Topic.PREVIEWS)
    return task


def _select_repository(task: Task, repository_id: UUID | None) -> UUID:
    links = task.repository_links.exclude(repository__dev_script="")
    if link := (links.filter(repository=repository_id) if repository_id else links).first():
        return link.repository_id
    if repository_id:
        raise ValidationFailed("repository_id: the task has no such repository with a dev_script.", "repository_id")
    raise Conflict("No repository of the task has a dev_script. Staff can set one in the repository's settings.")


def stop_preview(task: Task | UUID, actor: Actor) -> Task:
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        previews = Preview.objects.filter(task=task, status__in=ACTIVE_PREVIEW_STATUSES)
        if previews.update(status=PreviewStatus.STOPPED, detail=f"{actor.name} stopped it."):
            record_event(task, EventKind.PREVIEW_CHANGED, "Stopped the preview.", status=PreviewStatus.STOPPED)
            publish_on_commit(Topic.PREVIEWS)
    return task
