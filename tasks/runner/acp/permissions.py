"""Responses to `session/request_permission`."""

from tasks.runner.acp.messages import Json

CANCELLED_RESPONSE: Json = {"outcome": {"outcome": "cancelled"}}


def build_permission_response(options: list[Json], *, allow: bool) -> Json:
    """Select an option by `kind`. `*_once` is preferred, because `*_always` makes agents write settings files."""
    for kind in ("allow_once", "allow_always") if allow else ("reject_once", "reject_always"):
        for option in options:
            if option.get("kind") == kind:
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
    return CANCELLED_RESPONSE
