"""Building the text of a prompt run, and consuming what it carried once the agent has received it."""

from dataclasses import replace
from functools import cache

from kandev.core.pubsub import get_messages_topic
from tasks.lifecycle.rules.comment_delivery import mark_comments_received, render_undelivered_comments
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.repositories import get_required_check_names, resolve_checks
from tasks.lifecycle.store.run_queue import get_open_runs
from tasks.lifecycle.store.sandboxes import get_profile_sandbox, list_workspace_hosts
from tasks.lifecycle.store.sessions import find_session, update_session_metadata
from tasks.lifecycle.store.worktrees import get_git_worktree, get_sandbox_settings, load_worktree_spec
from tasks.models import Message, Run, Task, TaskSession
from tasks.unit_of_work import publish_on_commit
from workflows.engine import policies
from workflows.models import SavedPrompt
from workflows.prompts import PromptContext, compose_prompt, render_prompt_template


def build_prompt(task: Task, run: Run, session: TaskSession, *, is_first_turn: bool) -> str:
    """Compose the prompt and add it to the conversation. The caller saves `run.result`.

    The task keeps its notes, handoff, child summaries and comments until `mark_prompt_received`, for a retry.
    """
    is_first_turn = is_first_turn or run.payload.get("repeats_first_turn", False)
    comments, comment_versions = render_undelivered_comments(task, session)
    text = compose_prompt(replace(_build_context(task, run, session, is_first_turn), comments=comments))
    if (forgotten_run_id := session.metadata.get("forgotten_run_id")) and not is_first_turn:
        for message in session.messages.filter(run_id=forgotten_run_id, role=Message.Role.PROMPT):  # None if pruned.
            text = render_prompt_template("replayed_prompt", earlier=message.content, text=text)
    run.result = {"carried": {"notes": len(task.notes), "visit": task.visit}, "is_first_turn": is_first_turn}
    if comment_versions:
        run.result["carried"]["comments"] = comment_versions
    data = {"cause": run.cause, "author": run.author}
    Message.objects.create(task_id=task.id, session=session, run_id=run.id, role="prompt", content=text, data=data)
    publish_on_commit(get_messages_topic(task.workspace_id))
    return text


def _build_context(task: Task, run: Run, session: TaskSession, is_first_turn: bool) -> PromptContext:
    definition, step = get_definition(task), get_step(task)
    plan = policies.plan_prompt(
        Run.Cause.ENTRY if run.payload.get("includes_step_prompt") else run.cause,
        requires_signal=definition.requires_signal(step),
        is_open=task.is_open,
        is_first_turn=is_first_turn,
        is_visit_prompted=task.current_visit.is_prompted,
        was_signal_cleared=task.current_visit.requires_new_signal,
        is_plan_mode=task.plan_mode,
        is_repeated=run.payload.get("repeated", False),
    )

    return replace(
        build_base_context(task),
        first_turn=is_first_turn,
        files=f"{describe_files(task, session)}\n{describe_sandbox(task, session)}".strip() if is_first_turn else "",
        check_names=list(resolve_checks(task, step.required_checks)),
        instructions=plan.includes_instructions,
        ask_for_signal=plan.asks_for_signal,
        autopilot=session.autopilot,
        notes=[*task.notes, *map(render_prompt_template, plan.note_templates), run.payload.get("retry_note", "")],
        children=task.child_summaries,
        handoff=task.handoff,
        text=run.text,
    )


def build_base_context(task: Task) -> PromptContext:
    """The values of the placeholders."""
    definition, step = get_definition(task), get_step(task)

    @cache
    def load_saved_prompts() -> dict[str, str]:
        return dict(SavedPrompt.objects.filter(workspace=task.workspace_id).values_list("name", "content"))

    return PromptContext(
        definition=definition,
        step=step,
        task_id=str(task.id),
        title=task.title,
        description=task.description,
        entry_number=task.visit_counts.get(str(step.id), 1),
        data=task.workflow_data,
        saved_prompt=lambda name: load_saved_prompts().get(name),
    )


def describe_files(task: Task, session: TaskSession | None = None) -> str:
    """Where the agent works: each repository's branch and base, and the commands of the workflow's checks."""
    directory = session.metadata["working_directory"] if session and session.is_attached else ""
    worktree = get_git_worktree(task)
    if not directory and not worktree:
        return ""
    checkouts = load_worktree_spec(worktree.id).checkouts if worktree else ()
    checks = resolve_checks(task, get_required_check_names(task))
    return render_prompt_template("files", directory=directory, checkouts=checkouts, checks=list(checks.items()))


def describe_sandbox(task: Task, session: TaskSession) -> str:
    if (
        session.is_attached
        or not (settings := get_sandbox_settings(task, get_profile_sandbox(session.agent_profile_id))).enabled
    ):
        return ""
    hosts = [*settings.allowed_hosts, *list_workspace_hosts(task.workspace_id)]
    return render_prompt_template("sandbox", settings=settings, hosts=hosts)


def is_prompt_built(run: Run) -> bool:
    """Whether `build_prompt` has been called for this attempt."""
    return "carried" in run.result


def mark_prompt_received(task: Task, run: Run) -> None:
    carried, session = run.result["carried"], find_session(run.session_id)
    if session and session.metadata.get("forgotten_run_id") not in (None, str(run.id)):
        update_session_metadata(session, forgotten_run_id=None)
    task.notes = task.notes[carried["notes"] :]
    mark_comments_received(task, carried.get("comments", {}))
    task.child_summaries = []  # A parent is not woken during a turn, so the prompt carried all of these.
    if carried["visit"] == task.visit:  # Otherwise the task has moved, and its handoff is for a later turn.
        visit = task.current_visit
        task.handoff, visit.is_prompted = "", True
        visit.requires_new_signal &= any(other.is_user_message for other in get_open_runs(task) if other is not run)
