"""A runner's reports on a run that pushes a task's branch, or takes its remote's commits."""

from dataclasses import dataclass, field
from uuid import UUID

from tasks.lifecycle.dispatch.fencing import lock_ending_run, lock_running_run
from tasks.lifecycle.rules import rework
from tasks.lifecycle.store.pull_requests import request_recheck
from tasks.lifecycle.store.revisions import record_work
from tasks.lifecycle.store.run_queue import end_run, update_run
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, load_worktree, update_row
from tasks.models import Checkpoint, EventKind, Run, Task
from tasks.worktree_spec import BaseConflict, WorkError, WorktreeSpec
from workflows.prompts import quote_text, render_prompt_template


@dataclass(kw_only=True)
class PushResult:
    """At most one of `conflicts`, `work_error`, `hook_output` and `error` says why the remote lacks the work."""

    worktree: WorktreeSpec  # It is recorded already.
    conflicts: list[BaseConflict] = field(default_factory=list)
    work_error: WorkError | None = None
    hook_output: str = ""  # Of a pre-push hook that refused.
    error: str = ""  # A cause that the agent cannot remove.

    @property
    def revision(self) -> str:
        return self.worktree.revision

    @property
    def pushed_commits(self) -> dict[UUID, str]:
        """The head of the remote's branch, by the id of each repository that has one."""
        return {spec.repository_id: spec.pushed_commit for spec in self.worktree.checkouts if spec.pushed_commit}

    @property
    def failure_message(self) -> str:
        if self.work_error:
            return f"Its work cannot be committed. {self.work_error.message}"
        if self.hook_output:
            return f"The pre-push hook refused it.\n{self.hook_output}"
        return self.error or " ".join(conflict.message for conflict in self.conflicts)

    @property
    def has_failed(self) -> bool:
        return bool(self.failure_message)


def record_push_progress(task_id: UUID, run_id: UUID, worktree: WorktreeSpec, *, is_verified: bool) -> None:
    """If `is_verified`, the files come from the revision that the run expected, so a retry expects these instead."""
    assert worktree.id
    with lock_running_run(task_id, run_id) as (task, run):
        has_changed = record_work(task, worktree, Checkpoint.Cause.MERGE, run.id)
        if is_verified and run.revision not in ("", worktree.revision):
            update_run(run, revision=worktree.revision)
        for row in get_checkouts(load_worktree(worktree.id)):
            if (spec := worktree.find_checkout(row.repository_id)) and spec.pushed_commit != row.pushed_commit:
                update_row(row, pushed_commit=spec.pushed_commit)
        if has_changed and rework.can_rework(task):
            if (note := render_prompt_template("remote_commits_taken")) not in task.notes:
                task.notes.append(note)
            rework.reopen_changed_task(task, "its files changed after it completed", is_work_done=True)


def finish_push(task_id: UUID, run_id: UUID, result: PushResult) -> None:
    with lock_ending_run(task_id, run_id) as (task, run):
        end_push_run(task, run, result)
        if not result.has_failed:
            request_recheck(task)


def end_push_run(task: Task, run: Run, result: PushResult) -> None:
    """End `run`, record its outcome on the timeline, and send the agent a failure that it can fix."""
    pushed = [{"repository_id": str(key), "commit": commit} for key, commit in result.pushed_commits.items()]
    status = Run.Status.FAILED if result.has_failed else Run.Status.DONE
    end_run(task, run, status, error=result.failure_message, revision=result.revision, result={"pushed": pushed})
    if result.has_failed:
        _handle_failure(task, result)
        return
    commits = ", ".join(commit[:12] for commit in result.pushed_commits.values())
    text = f"Pushed {result.worktree.checkouts[0].branch}, at {commits}." if pushed else "It has no work to push."
    record_event(task, EventKind.PUSHED, text, revision=result.revision, repositories=pushed)


def _handle_failure(task: Task, result: PushResult) -> None:
    record_event(task, EventKind.PUSH_FAILED, f"Not pushed. {result.failure_message}")
    if not rework.can_rework(task):
        return
    if result.work_error:
        rework.return_uncommittable_work(task, result.work_error)
    elif result.conflicts:
        entries = [(conflict, quote_text(conflict.message)) for conflict in result.conflicts]
        prompt = render_prompt_template("remote_conflict", entries=entries)
        rework.send_back(task, "the commits on its remote branch conflict with its work", prompt, leaves_step=True)
    elif result.hook_output:
        prompt = render_prompt_template("push_refused", output=quote_text(result.hook_output))
        rework.send_back(task, "the pre-push hook refused its work", prompt, leaves_step=True)
