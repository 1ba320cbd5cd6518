"""Loading a worktree and its checkouts as the `WorktreeSpec` that git works with."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import UUID

from django.db.models import F, OuterRef, QuerySet, Subquery

from kandev.core.db.compiled_query import compiled_query
from kandev.core.tokens import hash_text
from tasks.confinement import Confinement, TaskPath
from tasks.models import Checkout, Worktree
from tasks.worktree_spec import (
    CLONE_REMOTE,
    CheckoutSpec,
    CheckoutState,
    WorktreeSpec,
    get_cache_root,
    get_git_directory,
    get_home_root,
    get_repository_path,
    get_worktree_root,
)
from workflows.sandbox_settings import SandboxSettings

_REPOSITORY_FIELDS = (
    *("name", "local_path", "remote_url", "default_branch", "remote", "push_remote", "code_host_id"),
    "fetch_before_start",
    *("merge_strategy", "copy_files", "setup_script", "timeout_seconds", "sandbox"),
)


@compiled_query
def select_worktree(worktree_id: UUID) -> QuerySet[Worktree]:
    return Worktree.objects.filter(id=worktree_id)


@compiled_query
def select_checkouts(worktree_id: UUID) -> QuerySet[Checkout]:
    """Each has its repository's settings as attributes, such as `repository_name`."""
    columns = {f"repository_{name}": F(f"repository__{name}") for name in _REPOSITORY_FIELDS}
    parent_sandbox = Subquery(
        Checkout.objects.filter(id=OuterRef("parent_checkout_id")).values("worktree__sandbox")[:1]
    )
    return Checkout.objects.filter(worktree=worktree_id).annotate(**columns, parent_sandbox=parent_sandbox)


def get_worktree_spec(worktree_id: UUID) -> WorktreeSpec:
    [worktree] = select_worktree(worktree_id)
    return build_worktree_spec(worktree, select_checkouts(worktree_id))


def build_worktree_spec(worktree: Worktree, checkouts: list[Checkout]) -> WorktreeSpec:
    confinement = build_confinement(worktree.path, worktree.sandbox, checkouts)
    path = confinement.mark_path(confinement.roots[0])
    specs = tuple(_build_checkout_spec(checkout, path, worktree.branch) for checkout in checkouts)
    return WorktreeSpec(id=worktree.id, path=path, checkouts=specs, is_prepared=worktree.is_prepared)


def build_confinement(name: str, profile_sandbox: dict[str, Any], checkouts: Sequence[Checkout] = ()) -> Confinement:
    """`name` is that of the task's directory, and `checkouts` come from `select_checkouts`."""
    columns = [vars(checkout) for checkout in checkouts]
    repository_ids = sorted(checkout.repository_id.hex for checkout in checkouts)
    return Confinement(
        roots=(get_worktree_root() / name, *(get_git_directory(checkout.id) for checkout in checkouts)),
        home_directory=get_home_root() / name,
        cache_directory=get_cache_root() / hash_text(" ".join(repository_ids))[:16] if checkouts else None,
        repositories=tuple(get_repository_path(row["repository_id"], row["repository_local_path"]) for row in columns),
        settings=SandboxSettings.combine(profile_sandbox, *(row["repository_sandbox"] for row in columns)),
    )


def _mark_parent_directory(checkout: Checkout, own_confinement: Confinement) -> Path | None:
    """Git runs there in a sandbox if the parent has one."""
    if not checkout.parent_checkout_id:
        return None
    path, settings = get_git_directory(checkout.parent_checkout_id), vars(checkout)["parent_sandbox"]
    return replace(own_confinement, roots=(path,), settings=SandboxSettings.combine(settings or {})).mark_path(path)


def get_checkout_state(checkout: Checkout) -> CheckoutState:
    return CheckoutState(**{**checkout.state, "skipped_paths": tuple(checkout.state.get("skipped_paths", ()))})


def _build_checkout_spec(checkout: Checkout, worktree_path: TaskPath, branch: str) -> CheckoutSpec:
    repository = {name: getattr(checkout, f"repository_{name}") for name in _REPOSITORY_FIELDS}
    return CheckoutSpec(
        id=checkout.id,
        repository_id=checkout.repository_id,
        repository_name=repository["name"],
        repository=get_repository_path(checkout.repository_id, repository["local_path"]),
        clone_url="" if repository["local_path"] else repository["remote_url"],
        subdirectory=checkout.subdirectory,
        path=worktree_path / checkout.subdirectory,
        git_directory=worktree_path.confinement.mark_path(get_git_directory(checkout.id)),
        branch=branch,
        base_candidates=tuple(checkout.base_candidates),
        parent_git_directory=_mark_parent_directory(checkout, worktree_path.confinement),
        default_branch=repository["default_branch"],
        remote=repository["remote"] if repository["local_path"] else CLONE_REMOTE,
        push_remote=repository["push_remote"],
        code_host_id=repository["code_host_id"],
        fetch_before_start=repository["fetch_before_start"],
        merge_strategy=repository["merge_strategy"],
        copy_files=tuple(repository["copy_files"]),
        setup_script=repository["setup_script"],
        timeout=repository["timeout_seconds"],
        state=get_checkout_state(checkout),
        pushed_commit=checkout.pushed_commit,
    )
