"""REST routes for tasks, the event stream and the OpenAPI schema."""
