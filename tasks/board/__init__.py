"""The web UI: the board, the inbox, the task page and onboarding."""
