"""The django-q queue: scheduling jobs, and running them on commit or after a crash."""
