"""Every git command. Each function blocks, and none uses the database.

A task has a git directory of its own for each repository, which borrows the objects of the user's repository. Commits
are fetched into the user's repository after each turn (`publishing`), and merges are computed there (`integration`).
"""
