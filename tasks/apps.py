from django.apps import AppConfig


class TasksConfig(AppConfig):
    name = "tasks"

    def ready(self) -> None:
        from tasks import signals  # noqa: F401
        from tasks.queries import configuration_references  # noqa: F401
        from tasks.services import repository_setup  # noqa: F401
