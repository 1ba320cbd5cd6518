"""The content of attachments: its type, its storage, and its copies for agents. The lifecycle links rows to tasks."""
