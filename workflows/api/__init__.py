"""REST routes for workspaces, workflows and their configuration."""
