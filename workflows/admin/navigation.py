"""The admin's sidebar: the pages that the user may view, grouped by purpose."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django_q import admin as _django_q_admin  # noqa: F401  (Registers the models that are unregistered below.)

# django-q's admin also calls its jobs "tasks", and its Schedule page can run any Python function.
admin.site.unregister(list(filter(admin.site.is_registered, apps.get_app_config("django_q").get_models())))

ICONS_BY_GROUP = {
    "Design": {"Workflow": "account_tree", "SavedPrompt": "article"},
    "Set up": {
        "Workspace": "workspaces",
        "Repository": "folder_open",
        "CodeHost": "cloud",
        "AgentProfile": "smart_toy",
    },
    "Work": {
        "Task": "task_alt",
        "TaskSession": "forum",
        "Run": "play_circle",
        "Operation": "fingerprint",
        "TaskEvent": "history",
    },
    "People": {"Membership": "badge", "Invitation": "mail", "User": "person", "Group": "group", "ApiToken": "key"},
}


def build_sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    apps = admin.site.get_app_list(request)
    pages = {page["object_name"]: page for app in apps for page in app["models"] if page["admin_url"]}
    groups: list[dict[str, Any]] = [
        {"items": [{"title": "Board", "icon": "view_kanban", "link": "/", "active": False}]}
    ]
    for title, icons in ICONS_BY_GROUP.items():
        items = [
            {"title": pages[name]["name"], "icon": icon, "link": pages[name]["admin_url"]}
            for name, icon in icons.items()
            if name in pages
        ]
        if items:
            groups.append({"title": title, "items": items})
    return groups
