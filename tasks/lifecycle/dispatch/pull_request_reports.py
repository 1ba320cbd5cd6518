"""A runner's reports on a run that acts on a task's pull requests."""

from dataclasses import dataclass, field
from uuid import UUID

from django.conf import settings

from tasks.integrations.code_hosts import base as hosts
from tasks.lifecycle.dispatch import push_reports
from tasks.lifecycle.dispatch.fencing import lock_ending_run, lock_running_run
from tasks.lifecycle.dispatch.pull_request_claims import filter_unsent_replies
from tasks.lifecycle.dispatch.pull_request_snapshots import apply_state, build_head_fields, build_summary_fields
from tasks.lifecycle.dispatch.push_reports import PushResult
from tasks.lifecycle.rules import pull_request_outcomes, pull_requests
from tasks.lifecycle.store import pull_requests as store
from tasks.lifecycle.store.pull_requests import PullRequestOperation
from tasks.lifecycle.store.revisions import mark_landed
from tasks.lifecycle.store.run_queue import end_run, enqueue_retry, hold_run
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_revision, update_row
from tasks.models import EventKind, PullRequest, Run, Task
from tasks.unit_of_work import mark_dirty


@dataclass(frozen=True, kw_only=True)
class FoundPullRequest:
    repository_id: UUID
    code_host_id: UUID
    repository_path: str
    values: hosts.PullRequest
    is_own: bool = True


@dataclass(kw_only=True)
class PullRequestResult:
    push: PushResult | None = None
    base_tips: dict[UUID, str] = field(default_factory=dict)  # By repository id.
    landed_commits: dict[UUID, str] = field(default_factory=dict)  # The task's own, by pull request id.
    error: str = ""  # The host has refused, and a retry would not help.
    is_superseded: bool = False  # The host has newer state than the run was queued for.


def record_pull_request(task_id: UUID, run_id: UUID, found: FoundPullRequest) -> None:
    """An earlier attempt may have recorded it, or an agent may have linked it as a reference."""
    with lock_running_run(task_id, run_id) as (task, run):
        key, values, relation = (found.repository_id, found.values.number), found.values, _get_relation(run, found)
        if known := next(
            (row for row in store.load_pull_requests(task) if (row.repository_id, row.number) == key), None
        ):
            if known.affects_task or relation == PullRequest.Relation.REFERENCE:
                return
            store.delete_pull_request(task, known)
        pull_request = store.insert_pull_request(
            task,
            repository_id=found.repository_id,
            code_host_id=found.code_host_id,
            repository_path=found.repository_path,
            number=values.number,
            relation=relation,
            host=settings.KANDEV_HOST,
            step_id=run.step_id,
            auto_fix_enabled=relation == PullRequest.Relation.OWN and run.payload.get("auto_fix_enabled", True),
            auto_merge_enabled=run.payload.get("auto_merge_enabled", False),
            checked_revision=get_revision(task) if run.payload.get("is_from_user") else "",
            **build_summary_fields(values),
            **build_head_fields(values.head_commit, []),
        )
        verb = "Linked" if run.payload["operation"] == PullRequestOperation.LINK else "Opened"
        text = f"{verb} the pull request {pull_request}: {pull_request.url}"
        record_event(task, EventKind.PULL_REQUEST_OPENED, text, id=str(pull_request.id), url=pull_request.url)
        mark_dirty(task)


def _get_relation(run: Run, found: FoundPullRequest) -> PullRequest.Relation:
    """An agent must not get its work pushed before the workflow has asked for that, nor complete a task by a link."""
    if run.payload["operation"] == PullRequestOperation.OPEN:
        return PullRequest.Relation.OWN
    if not run.payload["is_from_user"]:
        return PullRequest.Relation.REFERENCE
    return PullRequest.Relation.OWN if found.is_own else PullRequest.Relation.LINKED


def record_reply(task_id: UUID, run_id: UUID, comment_id: UUID) -> None:
    with lock_running_run(task_id, run_id) as (task, _):
        task.comments.filter(id=comment_id).update(external_id=f"reply:{comment_id}")


def record_merge(task_id: UUID, run_id: UUID, pull_request_id: UUID, merge_commit: str) -> None:
    with lock_running_run(task_id, run_id) as (task, _):
        for pull_request in store.load_pull_requests(task):
            if pull_request.id == pull_request_id:
                apply_state(task, pull_request, PullRequest.State.MERGED, merge_commit)


def finish_operation(task_id: UUID, run_id: UUID, result: PullRequestResult) -> None:
    with lock_ending_run(task_id, run_id) as (task, run):
        operation = PullRequestOperation(run.payload["operation"])
        if result.push:
            _finish_push(task, run, operation, result, result.push)
            return
        status = Run.Status.FAILED if result.error else Run.Status.DONE
        end_run(task, run, Run.Status.SUPERSEDED if result.is_superseded else status, error=result.error)
        if operation == PullRequestOperation.FINISH:
            _record_landed_commits(task, run, result.landed_commits)
        elif operation == PullRequestOperation.MERGE:
            for pull_request in store.get_open_pull_requests(task):
                update_row(pull_request, merge_error=result.error)
                if result.is_superseded:  # The next snapshot repeats the merge, even if it equals the stored one.
                    store.invalidate_snapshot(pull_request)
                else:
                    store.request_poll(pull_request)
        if result.error:
            verb = "merged" if operation == PullRequestOperation.MERGE else "linked"
            record_event(task, EventKind.PULL_REQUEST_FAILED, f"The pull request was not {verb}. {result.error}")


def _finish_push(
    task: Task, run: Run, operation: PullRequestOperation, result: PullRequestResult, push: PushResult
) -> None:
    # If others' commits were taken in, the run has pushed another revision than the one that it was claimed for.
    is_checked = not push.has_failed and push.revision == run.payload.get("claimed_revision")
    if operation == PullRequestOperation.FETCH and not push.has_failed:
        end_run(task, run, Run.Status.DONE, revision=push.revision)
    else:
        push_reports.end_push_run(task, run, push)
    rows = store.get_open_pull_requests(task)
    for pull_request in rows:
        update_row(pull_request, base_tip=result.base_tips.get(pull_request.repository_id, pull_request.base_tip))
        if operation == PullRequestOperation.OPEN and is_checked:
            update_row(pull_request, checked_revision=push.revision)
        if pull_request.has_unsent_replies:
            update_row(pull_request, has_unsent_replies=filter_unsent_replies(task, pull_request).exists())
        is_head_stale = push.pushed_commits.get(pull_request.repository_id) != pull_request.head_commit
        if is_head_stale and operation != PullRequestOperation.FETCH:
            store.release_keys(pull_request, "fetch:")
            store.invalidate_snapshot(pull_request)
        else:
            store.request_poll(pull_request)
    if push.error and operation == PullRequestOperation.OPEN:
        payload = {key: value for key, value in run.payload.items() if key != "claimed_revision"}
        hold_run(task, enqueue_retry(task, run, revision="", payload=payload), push.error)
    elif not push.has_failed and not rows and operation == PullRequestOperation.OPEN:
        task.current_visit.stop_reason = "It has no unmerged changes, so no pull request was opened."
    elif not push.has_failed and not is_checked:
        store.request_recheck(task)


def _record_landed_commits(task: Task, run: Run, landed_commits: dict[UUID, str]) -> None:
    for pull_request in store.load_pull_requests(task):
        if str(pull_request.id) == run.payload["pull_request_id"]:
            checkout = pull_requests.find_checkout(task, pull_request)
            if checkout and (commit := landed_commits.get(pull_request.id)):
                mark_landed(checkout, commit)
            store.claim_key(pull_request, pull_request_outcomes.FINISHED_KEY)
            pull_request_outcomes.handle_merged(task, pull_request)
