"""The admin pages for tasks and their history. Importing a module registers its models."""

from tasks.admin import code_hosts, history, tasks  # noqa: F401
