"""The dry run: one task goes through a workflow, with the live system's engine, policies and prompts, and no agent."""

from workflows.simulation.scenario import ANY_STEP, Scenario, SimulatedEvent, TraceLine
from workflows.simulation.stages import simulate_workflow

__all__ = ["ANY_STEP", "Scenario", "SimulatedEvent", "TraceLine", "simulate_workflow"]
