from workflows.admin import agent_profiles, members, navigation, users, workflows, workspaces  # noqa: F401
