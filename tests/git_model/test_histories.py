"""Random histories on the unmodified server. `GIT_MODEL_SEEDS=6-59` or `GIT_MODEL_SEEDS=17` selects other seeds."""

import os

import pytest

from tests.git_model.operations import FAULT_POINTS, OPERATIONS
from tests.git_model.simulation import SEEDS_PER_ROUND, choose_operation_names, run_history
from tests.support.fault_points import LOCAL_FAULT_POINTS

DEFAULT_SEEDS = range(SEEDS_PER_ROUND)
# These do not concern git. tests/cluster/test_crashes.py covers them.
OTHER_FAULT_POINTS = {
    *("before_commit", "after_commit", "before_job", "before_job_commit", "before_batch"),
    *("after_claim", "before_prompt", "after_prompt"),
}


def read_seeds():
    first_seed, _, last_seed = os.environ.get("GIT_MODEL_SEEDS", "").partition("-")
    return range(int(first_seed), int(last_seed or first_seed) + 1) if first_seed else DEFAULT_SEEDS


def test_default_seeds_cover_every_operation_and_fault_point():
    """A history runs all of its operations, and a crash operation fails unless its fault point kills the server."""
    names = {name for seed in DEFAULT_SEEDS for name in choose_operation_names(seed)}
    assert names == OPERATIONS.keys()
    assert {f"crash_{point}" for point in FAULT_POINTS} <= names
    assert FAULT_POINTS.keys() == set(LOCAL_FAULT_POINTS) - OTHER_FAULT_POINTS


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", read_seeds())
def test_random_history_keeps_every_invariant(seed, tmp_path):
    run_history(seed, choose_operation_names(seed), tmp_path)
