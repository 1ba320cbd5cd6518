"""Settings of the admin theme, django-unfold."""

from typing import Any

UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "kandev",
    "SITE_HEADER": "kandev",
    "SITE_SYMBOL": "view_kanban",
    "SHOW_BACK_BUTTON": True,
    "SIDEBAR": {"navigation": "workflows.admin.navigation.build_sidebar"},
}
