"""What follows from a change to a task. Start at `flush`, which runs before every commit."""
