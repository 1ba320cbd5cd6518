"""The boundary around a task's code: what it may reach, the mechanisms that enforce that, and access from outside.

A mechanism starts `launcher` in a new sandbox. The launcher either becomes one command (`runner.executors.sandbox`), or
stays and starts the server's git commands on request (`command_server`).
"""
