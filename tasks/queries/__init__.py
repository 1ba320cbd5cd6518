"""Reading tasks, without a lock. Nothing here writes."""
