"""Tasks with pull requests, made from rows. Their files are on another host, so no request runs git."""

from django.conf import settings

from tasks.lifecycle.dispatch.heartbeat import renew_heartbeat
from tasks.models import MergeStatus, PullRequest, Task, Worktree
from tests.factories import RepositoryFactory, TaskFactory
from workflows.models import CodeHost

HEAD_COMMIT = "1a2b3c4d5e" * 4
HOST_URL = "https://git.example"


def create_hosted_task(workflow, title="Export invoices"):
    """It is idle on the step "Review", with committed work in a repository by URL."""
    CodeHost.objects.get_or_create(kind="gitea", url=HOST_URL, defaults={"token": "token"})
    repository = RepositoryFactory(workspace=workflow.workspace, local_path="", remote_url=f"{HOST_URL}/acme/shop.git")
    task = TaskFactory(
        workflow=workflow,
        title=title,
        workflow_step_id=workflow.steps.get(name="Review").id,
        repositories=[{"repository_id": repository.id}],
    )
    worktree = Worktree.objects.create(
        branch="kandev/a", revision="abc", merge_status=MergeStatus.UNMERGED, awaits_landing=True
    )
    checkout = worktree.checkouts.create(repository=repository, merge_status=MergeStatus.UNMERGED)
    checkout.state |= {"base_ref": "refs/heads/main", "tree": "tree", "head_commit": HEAD_COMMIT, "is_dirty": False}
    checkout.pushed_commit = HEAD_COMMIT
    checkout.save()
    Task.objects.filter(id=task.id).update(worktree=worktree, run_count=1)
    renew_heartbeat()
    return Task.objects.get(id=task.id)


def build_check(name, status, **fields):
    defaults = {"url": f"{HOST_URL}/checks/1", "description": "", "fails_on_base": False}
    return {"id": name, "name": name, "status": status, **defaults, **fields}


def build_review(author, state, commit=HEAD_COMMIT):
    return {"id": author, "author": author, "state": state, "commit": commit}


def add_pull_request(task, **fields):
    """By default it is ready to merge."""
    Task.objects.filter(id=task.id).update(has_pull_requests=True)
    defaults = {
        "repository_id": task.repository_links.get().repository_id,
        "repository_path": "acme/shop",
        "number": 42,
        "host": settings.KANDEV_HOST,
        "step_id": task.workflow_step_id,
        "url": f"{HOST_URL}/acme/shop/pulls/42",
        "title": task.title,
        "base_branch": "main",
        "head_commit": HEAD_COMMIT,
        "has_conflict": False,
        "has_required_reviews": True,
        "fingerprint": "f",
        "checked_revision": "abc",
    }
    PullRequest.objects.create(task=task, **defaults | fields)
    return task
