"""All I/O with agents, scripts and git. The lifecycle queues runs; the runner executes them and reports results."""
