from tasks import lifecycle
from tasks.queries.attempts import list_attempts
from tests.factories import ProfileFactory, build_user_actor


def duplicate_task(task, profile_count):
    """Return all the tasks of its group."""
    lifecycle.duplicate_task(task.id, build_user_actor(), [ProfileFactory().id for _ in range(profile_count)])
    return [figures.task for figures in list_attempts(task.id)]


def create_profile(server, name):
    """Its agent has `name` in $AGENT_NAME."""
    body = {"name": name, "command": server.agent_command, "env_vars": {"AGENT_NAME": name.split()[0]}}
    return server.call_api("POST", "/agent-profiles", body)["id"]
