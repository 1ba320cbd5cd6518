"""The checks of a repository's settings, against its checkout and its workspace's steps."""

from collections.abc import Collection, Mapping
from copy import copy
from typing import Any

from django.core.exceptions import ValidationError

from workflows.models import Repository, WorkflowStep
from workflows.signals import checkout_changing

CHECKOUT_FIELDS = ("local_path", "remote_url", "push_remote", "default_branch", "remote")


def validate_checkout(repository: Repository, values: Mapping[str, Any]) -> None:
    """Raise ValidationFailed if no task could start once `values` are saved. `repository` is not changed.

    It runs git, so call it outside a transaction.
    """
    if all(values[name] == getattr(repository, name) for name in CHECKOUT_FIELDS if name in values):
        return
    candidate = copy(repository)
    for name in values.keys() & CHECKOUT_FIELDS:
        setattr(candidate, name, values[name])
    try:
        candidate.clean_fields(
            exclude=[field.name for field in Repository._meta.fields if field.name not in CHECKOUT_FIELDS]
        )
        candidate.clean()
    except ValidationError:
        return  # The save reports it. An invalid value must not reach git.
    checkout_changing.send(Repository, repository=candidate)


def list_removed_check_warnings(repository: Repository, old_names: Collection[str]) -> list[str]:
    """Steps require checks by name, so renaming or removing one can block their tasks."""
    if not (removed_names := set(old_names) - repository.checks.keys()):
        return []
    steps = WorkflowStep.objects.filter(workflow__workspace=repository.workspace_id).select_related("workflow")
    return [
        f'The step "{step}" of "{step.workflow}" requires the check "{name}", which was removed. '
        "Add it again, or change the step."
        for step in steps
        for name in sorted(removed_names.intersection(step.required_checks))
    ]
