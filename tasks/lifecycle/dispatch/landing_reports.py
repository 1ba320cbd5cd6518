"""A runner's report on a landing."""

from dataclasses import dataclass, field
from uuid import UUID

from tasks.lifecycle.dispatch.fencing import lock_ending_run
from tasks.lifecycle.rules import landing, rework
from tasks.lifecycle.store.loaders import get_matching_tasks
from tasks.lifecycle.store.revisions import mark_landed, record_work
from tasks.lifecycle.store.run_queue import end_run
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, update_row
from tasks.models import Checkout, Checkpoint, EventKind, MergeStatus, Run, Task
from tasks.models.json_types import CheckResult
from tasks.unit_of_work import mark_dirty
from tasks.worktree_spec import BaseConflict, WorkError, WorktreeSpec
from workflows.prompts import quote_text, render_failed_checks, render_prompt_template


@dataclass(frozen=True, kw_only=True)
class LandedBranch:
    repository_id: UUID
    base: str
    commit: str  # The base's commit afterwards.
    contained_heads: dict[str, str]  # The head of each task that the base now contains, by its branch.


@dataclass(kw_only=True)
class LandingResult:
    """At most one of `conflict`, `work_error`, `error` and a failed check says why the landing is incomplete."""

    worktree: WorktreeSpec
    landed: list[LandedBranch] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    conflict: BaseConflict | None = None
    work_error: WorkError | None = None
    error: str = ""  # A cause that only a user can remove, such as an edited file in their checkout.
    is_updated: bool = False  # The base has been merged into the task's branch, so the agent can reproduce a failure.


def finish_landing(task_id: UUID, run_id: UUID, result: LandingResult) -> None:
    with lock_ending_run(task_id, run_id) as (task, run):
        record_work(
            task, result.worktree, Checkpoint.Cause.MERGE if result.is_updated else Checkpoint.Cause.EDIT, run.id
        )
        worktree = get_git_worktree(task)
        assert worktree
        checkouts = {checkout.repository_id: checkout for checkout in get_checkouts(worktree)}
        for branch in result.landed:
            _record_landed_branch(task, run, result.worktree, checkouts[branch.repository_id], branch)
        message, prompt = _describe_failure(result)
        landed = [
            {"repository_id": str(branch.repository_id), "base": branch.base, "commit": branch.commit}
            for branch in result.landed
        ]
        status = Run.Status.FAILED if message else Run.Status.DONE
        end_run(task, run, status, error=message, result={"checks": result.checks, "landed": landed})
        if not message:
            if run.author or run.visit == task.visit:
                landing.handle_success(task, is_user_request=bool(run.author))
            return
        for repository_id, checkout in checkouts.items():
            if result.conflict and repository_id == result.conflict.repository_id:
                update_row(checkout, merge_failure=MergeStatus.CONFLICT)
            elif not all(check["passed"] for check in result.checks):
                update_row(checkout, merge_failure=MergeStatus.CHECKS_FAILED)
        if result.landed:
            names = ", ".join(_get_repository_name(result.worktree, branch) for branch in result.landed)
            message = f"It has landed in {names}, but not in its other repositories. {message}"
        landing.handle_failure(task, message, prompt=prompt, run=run)


def _get_repository_name(spec: WorktreeSpec, branch: LandedBranch) -> str:
    checkout = spec.find_checkout(branch.repository_id)
    assert checkout
    return checkout.repository_name


def _record_landed_branch(task: Task, run: Run, spec: WorktreeSpec, checkout: Checkout, branch: LandedBranch) -> None:
    mark_landed(checkout, checkout.state["head_commit"])
    location = f" in {_get_repository_name(spec, branch)}" if len(spec.checkouts) > 1 else ""
    method = ", by force and without its checks" if run.payload["is_forced"] else ""
    requester = f", as {run.author} asked" if run.author else ""
    record_event(
        task,
        EventKind.LANDED,
        f"Merged {spec.checkouts[0].branch} into {branch.base}{location}{method}{requester}.",
        repository_id=str(branch.repository_id),
        commit=branch.commit,
        revision=run.revision,
        is_forced=run.payload["is_forced"],
    )
    _mark_contained_tasks(task, checkout, branch)


def _mark_contained_tasks(task: Task, landed_checkout: Checkout, branch: LandedBranch) -> None:
    """Other tasks' commits are in the base too if they were this task's predecessors, or were merged by hand."""
    candidates = Task.objects.filter(workspace=task.workspace_id, worktree__awaits_landing=True).exclude(id=task.id)
    names = set(candidates.values_list("worktree__branch", flat=True)) & branch.contained_heads.keys()
    for other_task in get_matching_tasks(candidates.filter(worktree__branch__in=names)):
        worktree = get_git_worktree(other_task)
        assert worktree
        expected = (branch.repository_id, landed_checkout.state["base_ref"], branch.contained_heads[worktree.branch])
        for checkout in get_checkouts(worktree):
            if (checkout.repository_id, checkout.state.get("base_ref"), checkout.state.get("head_commit")) == expected:
                update_row(checkout, state={**checkout.state, "is_on_base": True})
                mark_dirty(other_task)


def _describe_failure(result: LandingResult) -> tuple[str, str]:
    """The message for users, and the prompt for the agent if it can fix the cause. Both are empty on success."""
    if result.conflict:
        return result.conflict.message, rework.render_base_conflicts([result.conflict])
    if error := result.work_error:
        prompt = render_prompt_template(
            "commit_failed", is_from_hook=error.is_from_hook, output=quote_text(error.message)
        )
        return f"Its work cannot be committed. {error.message}", prompt
    if outputs := {check["name"]: check["output"] for check in result.checks if not check["passed"]}:
        prompt = render_prompt_template(
            "landing_failed", is_updated=result.is_updated, report=render_failed_checks(outputs)
        )
        return f'The check "{next(iter(outputs))}" failed on the merged result.', prompt
    return result.error, ""
