"""Importing a module of this package registers its tools."""

from mcp_gateway.tools import (  # noqa: F401
    attachments,
    comments,
    conversations,
    decisions,
    documents,
    plans,
    pull_requests,
    questions,
    task_create,
    task_queries,
    task_repositories,
    task_update,
    workflows,
    workspace_queries,
)
