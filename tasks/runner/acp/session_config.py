"""The models, modes and options that an agent offers, and selecting the values that the profile and the step set."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.acp.messages import Json
from tasks.runner.run_context import UserActionRequiredError
from workflows.agent_presets import PRESETS

type SendRequest = Callable[..., Awaitable[Json]]
PLAN_MODE = "plan"
SET_OPTION_METHOD = "session/set_config_option"


@dataclass
class Setting:
    """A config option, or a mode or model that the agent offers through a dedicated `method`."""

    name: str
    category: str
    values: list[str]
    current_value: str
    method: str = SET_OPTION_METHOD
    is_boolean: bool = False

    def build_params(self, value: str) -> Json:
        if self.method != SET_OPTION_METHOD:
            return {f"{self.category}Id": value}
        value_params = {"type": "boolean", "value": value == "true"} if self.is_boolean else {"value": value}
        return {"configId": self.name, **value_params}


class SessionConfig:
    def __init__(self) -> None:
        self.initial_values: dict[str, str] | None = None  # The model and the options before the first change.
        self._options: list[Setting] = []
        self._method_settings: dict[str, Setting] = {}  # By category, the settings that have a dedicated method.
        self._values_before_plan_mode: dict[str, str] = {}

    def update_from_message(self, message: Json) -> None:
        """`message` is a reply or a session update, which may contain the offered or the selected values."""
        if isinstance(options := message.get("configOptions"), list):
            self._options = [_parse_option(option) for option in options]
        if modes := message.get("modes"):
            values = [mode["id"] for mode in modes["availableModes"]]
            self._method_settings["mode"] = Setting("mode", "mode", values, modes["currentModeId"], "session/set_mode")
        if models := message.get("models"):
            values = [model["modelId"] for model in models["availableModels"]]
            self._method_settings["model"] = Setting(
                "model", "model", values, models["currentModelId"], "session/set_model"
            )
        if message.get("sessionUpdate") == "current_mode_update" and (mode_setting := self._find_setting("mode")):
            mode_setting.current_value = message["currentModeId"]

    async def apply_settings(self, claim: TurnClaim, send_request: SendRequest, *, use_plan_mode: bool) -> None:
        """Call before every turn, since a resume resets some settings. The model is first: the rest depend on it."""
        profile = claim.profile
        if self.initial_values is None:
            self.initial_values = self._get_current_values()
        model = profile.model or self._get_default_value(claim, "model", self._find_setting("model"))
        await self._select_value(self._find_setting("model"), "model", model, send_request)
        for name in {**claim.default_settings, **profile.config_options}:
            option = next((option for option in self._options if option.name == name), None)
            default_value = "" if name == "model" else self._get_default_value(claim, name, option)
            await self._select_value(option, name, profile.config_options.get(name, default_value), send_request)
        mode = claim.mode or profile.mode or self._find_sandbox_mode(claim)
        plan_setting = self._find_plan_setting() if use_plan_mode else None
        if not (plan_setting and plan_setting.category == "mode" and claim.plan_mode):
            await self._select_value(self._find_setting("mode"), "mode", mode, send_request)
        # Look it up again, because each reply replaces the options.
        if not use_plan_mode or not (plan_setting := self._find_plan_setting()):
            return
        name, is_planning = plan_setting.name, plan_setting.current_value == PLAN_MODE
        if claim.plan_mode and not is_planning:
            self._values_before_plan_mode[name] = plan_setting.current_value
            await self._select_value(plan_setting, name, PLAN_MODE, send_request)
        elif not claim.plan_mode and is_planning and PLAN_MODE not in (mode, *profile.config_options.values()):
            fallback = next((value for value in plan_setting.values if value != PLAN_MODE), "")
            previous_value = self._values_before_plan_mode.get(name) or fallback
            await self._select_value(plan_setting, name, previous_value, send_request)

    def list_granted_tool_kinds(self, claim: TurnClaim) -> Sequence[str]:
        """Empty unless the agent is sandboxed, and is in its preset's mode for the sandbox."""
        preset, setting = PRESETS.get(claim.profile.agent_id), self._find_setting("mode")
        if preset and setting and claim.confinement.settings.enabled and setting.current_value == preset.sandbox.mode:
            return preset.sandbox.granted_tool_kinds
        return ()

    def _get_current_values(self) -> dict[str, str]:
        """They are stored, so text that the database would reject is omitted."""
        values = {option.name: option.current_value for option in self._options}
        if model_setting := self._find_setting("model"):
            values["model"] = model_setting.current_value
        return {name: value for name, value in values.items() if f"{name}{value}".isprintable()}

    @staticmethod
    def _get_default_value(claim: TurnClaim, name: str, setting: Setting | None) -> str:
        """Empty if the agent does not offer it now: the values of an option can depend on the model."""
        value = claim.default_settings.get(name, "")
        return value if setting and value in setting.values else ""

    def _find_sandbox_mode(self, claim: TurnClaim) -> str:
        """An organization's policy may keep the agent from offering it, and `config_options` may choose another."""
        preset, setting = PRESETS.get(claim.profile.agent_id), self._find_setting("mode")
        if (
            not (preset and setting and claim.confinement.settings.enabled)
            or setting.name in claim.profile.config_options
        ):
            return ""
        return preset.sandbox.mode if preset.sandbox.mode in setting.values else ""

    def _find_setting(self, category: str) -> Setting | None:
        options = (option for option in self._options if option.category == category)
        return next(options, self._method_settings.get(category))

    def _find_plan_setting(self) -> Setting | None:
        settings = (self._find_setting("mode"), self._find_setting("collaboration_mode"))
        return next((setting for setting in settings if setting and PLAN_MODE in setting.values), None)

    async def _select_value(self, setting: Setting | None, name: str, value: str, send_request: SendRequest) -> None:
        if setting and setting.is_boolean:  # A client without boolean options is offered `on` and `off` instead.
            value = {"on": "true", "off": "false"}.get(value, value)
        if not value or (setting and setting.current_value == value):
            return
        if not setting or value not in setting.values:
            detail = f"It offers: {', '.join(setting.values[:40])}." if setting else "It has no such setting."
            hint = "Correct the agent profile or the step, then start the task again."
            raise UserActionRequiredError(f'The agent does not offer the {name} "{value}". {detail} {hint}')
        reply = await send_request(setting.method, **setting.build_params(value))
        setting.current_value = value
        self.update_from_message(reply)


def _parse_option(option: Json) -> Setting:
    name, category = option["id"], option.get("category") or option["id"]
    if option.get("type") == "boolean":
        return Setting(name, category, ["true", "false"], str(option["currentValue"]).lower(), is_boolean=True)
    # An entry is a choice, or a group of choices.
    choices = (choice for entry in option.get("options") or () for choice in entry.get("options", [entry]))
    return Setting(name, category, [choice["value"] for choice in choices], option.get("currentValue", ""))
