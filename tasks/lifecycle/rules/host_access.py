"""What follows a person's answer to a sandbox's request for a host."""

from kandev.core.errors import Conflict
from kandev.core.types import MAX_ITEMS
from tasks.lifecycle.store.loaders import get_task
from tasks.lifecycle.store.questions import close_question, filter_host_requests, get_open_host_requests
from tasks.lifecycle.store.run_queue import enqueue_run, get_open_runs
from tasks.lifecycle.store.sandboxes import list_workspace_hosts, set_workspace_hosts
from tasks.lifecycle.store.sessions import get_primary_session, update_session_metadata
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Question, Run, Task
from tasks.unit_of_work import mark_dirty
from workflows.prompts import render_prompt_template
from workflows.sandbox_settings import format_host


def defer_turn_end(task: Task, *, has_missed_answer: bool) -> bool:
    """A turn that ends while a request is open has probably failed for lack of that host, so the step waits."""
    if (session := get_primary_session(task)) and (has_missed_answer or get_open_host_requests(task)):
        update_session_metadata(session, host_wait_visit=task.visit)
        resume_agent(task)
        return True
    return False


def allow_for_workspace(task: Task, request: Question, answered_by: str) -> None:
    """This also grants the same request of every other task there."""
    hosts = list(dict.fromkeys([*list_workspace_hosts(task.workspace_id), format_host(request.host, None)]))
    if len(hosts) > MAX_ITEMS:
        raise Conflict(f"The workspace's allowed_hosts has {MAX_ITEMS} entries. Remove one, or allow this once.")
    set_workspace_hosts(task.workspace_id, hosts)
    open_requests = Question.objects.filter(status=Question.Status.OPEN, host=request.host)
    for other_request in open_requests.filter(task__workspace=task.workspace_id).exclude(id=request.id):
        other_task = get_task(other_request.task_id)
        close_question(other_request, Question.Status.ANSWERED, answered_by)
        record_event(other_task, EventKind.QUESTION_ANSWERED, f"Permission granted for the workspace: {request}")
        resume_agent(other_task)
        mark_dirty(other_task)


def resume_agent(task: Task) -> None:
    """Tell an agent whose turn has ended how its requests were answered. A running one sees that in its connection."""
    session = get_primary_session(task)
    if not session or session.metadata.get("host_wait_visit") != task.visit or get_open_host_requests(task):
        return
    update_session_metadata(session, host_wait_visit=None)
    if task.is_open and not any(run.kind == Run.Kind.PROMPT for run in get_open_runs(task)):
        requests = filter_host_requests(task)
        enqueue_run(task, cause=Run.Cause.ANSWER, text=render_prompt_template("hosts_answered", requests=requests))
