"""The prompts of a reviewer agent."""

from dataclasses import replace
from pathlib import Path

from kandev.core.pubsub import get_messages_topic
from kandev.core.text import truncate_text
from tasks.lifecycle.rules import prompt_builder
from tasks.lifecycle.store.repositories import get_required_check_names, resolve_checks
from tasks.lifecycle.store.worktrees import get_git_worktree, load_worktree_spec
from tasks.models import EventKind, Message, Plan, Run, Task, TaskSession
from tasks.unit_of_work import publish_on_commit
from workflows.prompts import MAX_SUMMARY_LENGTH, expand_placeholders, quote_text, render_prompt_template


def build_review_prompt(task: Task, run: Run, session: TaskSession) -> str:
    """Compose the prompt and add it to the reviewer's conversation. The caller saves `run.result`."""
    context = replace(prompt_builder.build_base_context(task), description=_render_description(task))
    step, worktree = context.step, get_git_worktree(task)
    directory = session.metadata.get("reviewed_directory", "")
    is_step_prompt_for_reviewers = run.visit == task.visit and not step.starts_agent
    earlier_decisions = task.decisions.filter(seat=run.payload["seat"]).exclude(reason="")
    text = render_prompt_template(
        "review",
        context=context,
        votes=run.payload["votes"],
        directory=directory,
        checkouts=load_worktree_spec(worktree.id).checkouts if worktree and not directory else (),
        checks=list(resolve_checks(task, get_required_check_names(task)).items()),
        sandbox=prompt_builder.describe_sandbox(task, session),
        title=quote_text(task.title),
        workflow_prompt=expand_placeholders(context.definition.prompt, context),
        step_prompt=expand_placeholders(step.prompt, context) if is_step_prompt_for_reviewers else "",
        repeats_description="{{task_prompt}}" in step.prompt and is_step_prompt_for_reviewers,
        has_plan=Plan.objects.filter(task=task).exists(),
        report=_quote_summary(f"{task.summary}\n{task.handoff}"),
        earlier_reason=_quote_summary(earlier_decisions.values_list("reason", flat=True).last() or ""),
        text=run.text,
    )
    run.result = {"carried": {}}
    # Members read the conversation, and must not see a host path.
    add_review_prompt(task, run, session, text.replace(directory, f"…/{Path(directory).name}") if directory else text)
    return text


def _render_description(task: Task) -> str:
    """The author can edit its own task. Its text must not reach the reviewer as the user's instruction."""
    field_name = "description" if task.description else "title"
    edits = task.events.filter(kind=EventKind.EDITED).order_by("-id").values_list("actor_task_id", "data")
    editor_task_id = next((task_id for task_id, data in edits if field_name in data.get("fields", ())), None)
    text = task.description or task.title
    return render_prompt_template("rewritten_task", text=quote_text(text)) if editor_task_id == task.id else text


def _quote_summary(text: str) -> str:
    return quote_text(truncate_text(text.strip(), MAX_SUMMARY_LENGTH))


def add_review_prompt(task: Task, run: Run, session: TaskSession, text: str) -> None:
    data = {"cause": Run.Kind.REVIEW, "author": ""}
    Message.objects.create(task_id=task.id, session=session, run_id=run.id, role="prompt", content=text, data=data)
    publish_on_commit(get_messages_topic(task.workspace_id))
