"""Generating a history from a seed, and running it on a server of its own."""

import random

from tests.git_model.history import History
from tests.git_model.model_server import ModelServer
from tests.git_model.operations import OPERATIONS, land_remaining_tasks
from tests.git_model.user_repository import UserRepository

SEEDS_PER_ROUND = 6


def choose_operation_names(seed):
    """The seeds of one round share a shuffled list of all operations, so each round runs each operation once."""
    round_index, index = divmod(seed, SEEDS_PER_ROUND)
    names = random.Random(round_index).sample(sorted(OPERATIONS), len(OPERATIONS))
    return names[index::SEEDS_PER_ROUND]


def run_history(seed, operation_names, directory, mutation_name=""):
    """Any exception gets a note with the seed and the steps so far."""
    records_directory, user = directory / "records", UserRepository(directory)
    records_directory.mkdir()
    environment = {"MODEL_RECORDS": str(records_directory), "MODEL_REPOSITORY": str(user.path)}
    with ModelServer(directory, MODEL_MUTATION=mutation_name) as server:
        server.call_api("PATCH", f"/agent-profiles/{server.profile}", {"env_vars": environment})
        history = History(seed, server, user, records_directory)
        try:
            for name in operation_names:
                history.lines.append(name)
                OPERATIONS[name](history)
            history.lines.append("land_remaining_tasks")
            land_remaining_tasks(history)
            history.oracle.verify_invariants(is_final=True)
            assert "Traceback" not in server.read_log(), "The server has logged an exception. See server.log."
        except Exception as error:
            error.add_note("\n".join([f"seed={seed}, with its files in {directory}. The history:", *history.lines]))
            raise
    return history
