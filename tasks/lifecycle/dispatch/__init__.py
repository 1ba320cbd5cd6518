"""The runner's side of the lifecycle: claiming runs, and reporting on them."""
