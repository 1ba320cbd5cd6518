"""A parent task that delegates to three subtasks and lands their work, run in a temporary directory."""
