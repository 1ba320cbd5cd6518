from pathlib import Path, PurePosixPath
from typing import get_args

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models

from kandev.core.types import MAX_NAME, Name, NonBlankText
from workflows.engine.actions import MergeStrategy
from workflows.engine.definitions import ALL_CHECKS
from workflows.models.base import TimestampedModel, validate_json_field
from workflows.models.code_host import CodeHost
from workflows.models.workspace import Workspace
from workflows.remote_urls import validate_remote_url
from workflows.sandbox_settings import SandboxSettings, get_default_sandbox

# A valid git branch name, which git cannot parse as an option or a revision expression.
BRANCH_NAME_PATTERN = r"\A(?![-/.])(?!.*(?:\.\.|//|@\{|/\.))[^\x00-\x20\x7f~^:?*\[\\]*(?<![/.])\Z"
_validate_remote_name = RegexValidator(BRANCH_NAME_PATTERN, "%(value)r is not a valid name of a git remote.")


def validate_push_remote(text: str) -> None:
    (validate_remote_url if ":" in text or text.startswith("/") else _validate_remote_name)(text)


class Repository(TimestampedModel):
    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="repositories")
    name = models.CharField(max_length=MAX_NAME)
    local_path = models.CharField(
        max_length=1000, blank=True, help_text="Your git checkout. Agents work in worktrees of it."
    )
    remote_url = models.CharField(
        "remote URL",
        max_length=1000,
        blank=True,
        validators=[validate_remote_url],
        help_text="Without a local path, each runner clones this URL, and a merge is pushed to it.",
    )
    code_host = models.ForeignKey(
        CodeHost,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="repositories",
        help_text="Empty means the code host that has the remote's URL, if there is one.",
    )
    push_remote = models.CharField(
        max_length=1000,
        blank=True,
        validators=[validate_push_remote],
        help_text="For a fork: its URL, or its name as a remote of your checkout. Tasks' branches are pushed there.",
    )
    default_branch = models.CharField(
        max_length=MAX_NAME,
        blank=True,
        validators=[RegexValidator(BRANCH_NAME_PATTERN, "%(value)r is not a valid git branch name.")],
        help_text="The base branch of new tasks. Empty means the checked-out branch.",
    )
    remote = models.CharField(
        max_length=MAX_NAME,
        default="origin",
        validators=[_validate_remote_name],
        help_text="The remote from which base branches are fetched, if the checkout has it.",
    )
    fetch_before_start = models.BooleanField(default=True, help_text="Fetch the base branch before a task branches.")
    merge_strategy = models.CharField(
        max_length=10,
        choices=[(name, name.title()) for name in get_args(MergeStrategy)],
        default="merge",
        help_text="How a task's commits land on its base branch.",
    )
    copy_files = models.JSONField(
        default=list, blank=True, help_text="Globs of ignored files to copy from your checkout, such as .env."
    )
    setup_script = models.TextField(blank=True, help_text="Runs with sh in each new worktree, and when it has changed.")
    dev_script = models.TextField(blank=True, help_text="Runs with sh for a task's preview. It must listen on $PORT.")
    checks = models.JSONField(default=dict, blank=True, help_text='Commands by name: {"tests": "make test"}.')
    timeout_seconds = models.PositiveIntegerField(
        default=1800, validators=[MinValueValidator(1)], help_text="For the setup script, and for each check."
    )
    sandbox = models.JSONField(default=get_default_sandbox, blank=True)

    class Meta:
        ordering = ("created_at", "id")
        verbose_name_plural = "repositories"

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        self.sandbox = validate_json_field("sandbox", self.sandbox or {}, SandboxSettings)
        self.checks = validate_json_field("checks", self.checks or {}, dict[Name, NonBlankText])
        if any("=" in name or "\n" in name for name in self.checks):  # The admin edits them as lines of name=command.
            raise ValidationError({"checks": "A check name must not contain = or a line break."})
        if ALL_CHECKS in self.checks:
            raise ValidationError({"checks": f"{ALL_CHECKS} stands for all checks, so it cannot be the name of one."})
        self.copy_files = validate_json_field("copy_files", self.copy_files or [], list[Name])
        for pattern in self.copy_files:
            if pattern.startswith("/") or ".." in PurePosixPath(pattern).parts:
                raise ValidationError({"copy_files": f"{pattern!r} must be relative to the checkout, and inside it."})
        if self.local_path or not self.remote_url:
            self._clean_local_path()
        elif self.push_remote and ":" not in self.push_remote and not self.push_remote.startswith("/"):
            raise ValidationError({"push_remote": "A repository without a local_path has no remotes. Enter a URL."})

    def _clean_local_path(self) -> None:
        try:
            path = Path(self.local_path).expanduser()
            is_checkout = path.is_absolute() and ((path / ".git").exists() or (path / "objects").is_dir())
        except OSError, RuntimeError:
            is_checkout = False
        if not is_checkout:
            alternative = "" if self.local_path else " Or enter a remote_url."
            message = f"Enter the absolute path of the root directory of a git checkout.{alternative}"
            raise ValidationError({"local_path": message})
        self.local_path = str(path)
