"""The request schemas of comments, reviews and findings, for REST, MCP and the board."""

from typing import Annotated, Literal, Self
from uuid import UUID

from pydantic import Field, StringConstraints, model_validator

from kandev.core.types import MAX_INTEGER, MAX_TITLE, NO_NUL, RequestModel, ShortText
from tasks.models import Comment, Review

MAX_BODY_LENGTH = 20_000
MAX_PATH_LENGTH = 4096
MAX_COMMENTS_PER_REQUEST = 100

OptionalBody = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_BODY_LENGTH, pattern=NO_NUL)]
Body = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_BODY_LENGTH, pattern=NO_NUL)
]
FilePath = Annotated[str, StringConstraints(max_length=MAX_PATH_LENGTH, pattern=NO_NUL)]
LineNumber = Annotated[int, Field(ge=1, le=MAX_INTEGER)]
OptionalLineNumber = Annotated[int, Field(ge=0, le=MAX_INTEGER)]  # Models often send 0 for none.


def _validate_line_range(line: int | None, line_end: int | None) -> None:
    if line_end and (not line or line_end < line):
        raise ValueError("line_end needs a line that is not greater than it")


class CommentFields(RequestModel):
    """With a `path` it is on that file, with `target` `plan` on the plan, and otherwise on the task."""

    body: Body
    parent_id: UUID | None = None
    target: Comment.Target | None = None
    repository_id: UUID | None = None
    path: FilePath = ""
    side: Comment.Side = Comment.Side.NEW
    line: LineNumber | None = None
    line_end: LineNumber | None = None

    @model_validator(mode="after")
    def validate_anchor(self) -> Self:
        _validate_line_range(self.line, self.line_end)
        self.path = self.path.removeprefix("./")
        self.target = self.target or (Comment.Target.FILE if self.path else Comment.Target.TASK)
        if (self.target == Comment.Target.FILE) != bool(self.path):
            raise ValueError("A comment has a path if, and only if, its target is file")
        if self.target == Comment.Target.TASK and self.line:
            raise ValueError("line needs a path, or the target plan")
        if self.parent_id and self.target != Comment.Target.TASK:
            raise ValueError("A reply has the position of its thread, so omit path, line and target")
        return self

    def build_comment(self) -> Comment:
        file_fields = {"repository_id": self.repository_id, "path": self.path, "side": self.side} if self.path else {}
        return Comment(
            body=self.body,
            parent_id=self.parent_id,
            target=self.target or Comment.Target.TASK,
            line=self.line,
            line_end=self.line_end or self.line,
            **file_fields,
        )


class NewComment(CommentFields):
    """`expected_revision` and `expected_plan_version` name the version that the line numbers refer to."""

    draft: bool = False
    resolved: bool = False
    external_id: ShortText = ""
    expected_revision: ShortText = ""
    expected_plan_version: ShortText = ""


class CommentPatch(RequestModel):
    body: Body | None = None
    resolved: bool | None = None


class NewReview(RequestModel):
    decision: Review.Decision
    body: OptionalBody = ""
    comments: Annotated[list[CommentFields], Field(max_length=MAX_COMMENTS_PER_REQUEST)] = Field(default_factory=list)
    expected_revision: ShortText = ""
    expected_plan_version: ShortText = ""


class Finding(RequestModel):
    file: FilePath = ""
    line: OptionalLineNumber = 0
    line_end: OptionalLineNumber = 0
    repo: ShortText = ""
    severity: Literal["blocker", "major", "minor", "nit"] = "minor"
    category: ShortText = ""
    title: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_TITLE, pattern=NO_NUL)] = ""
    body: OptionalBody = ""
    suggestion: Annotated[str, StringConstraints(max_length=MAX_BODY_LENGTH, pattern=NO_NUL)] = ""

    @model_validator(mode="after")
    def validate_finding(self) -> Self:
        _validate_line_range(self.line, self.line_end)
        if not (self.title or self.body):
            raise ValueError("A finding needs a title or a body")
        if self.line and not self.file:
            raise ValueError("line needs a file")
        return self


Findings = Annotated[list[Finding], Field(max_length=MAX_COMMENTS_PER_REQUEST)]
