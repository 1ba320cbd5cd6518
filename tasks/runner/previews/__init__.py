"""Previews: a repository's `dev_script` in a copy of a task's files, and the proxy through which users reach it."""
