"""The rules of `configure_session`: which model and options each kind of agent uses from a step on."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from kandev.core.types import MAX_ITEMS, Name, ShortText


class SessionRule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    agent_name: Name
    operation: Literal["set", "keep", "restore_original"]
    model: ShortText = ""
    config_options: dict[Name, Name] = Field(default_factory=dict, max_length=MAX_ITEMS)

    @model_validator(mode="after")
    def _validate_values(self) -> Self:
        has_values = bool(self.model or self.config_options)
        if self.operation == "set" and not has_values:
            raise ValueError("the operation `set` needs a `model` or `config_options`")
        if self.operation != "set" and has_values:
            raise ValueError(f"the operation `{self.operation}` takes no `model` or `config_options`")
        return self


def _reject_duplicate_agents(rules: tuple[SessionRule, ...]) -> tuple[SessionRule, ...]:
    names = [rule.agent_name.casefold() for rule in rules]
    if duplicate_name := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two rules have the `agent_name` {duplicate_name!r}")
    return rules


SessionRules = Annotated[
    tuple[SessionRule, ...], Field(min_length=1, max_length=MAX_ITEMS), AfterValidator(_reject_duplicate_agents)
]
