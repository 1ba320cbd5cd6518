"""The oracle reports each invariant when a function of mutations.py breaks it in the server's process."""

import pytest

from tests.git_model.oracle import InvariantError
from tests.git_model.simulation import run_history

# The invariant, the mutation, and the seed and the operations of a history that exposes it.
CASES = [
    ("fixed_base", "follow_user_head", 0, ["switch_to_other_branch"]),
    ("own_commits", "adopt_any_head", 0, ["switch_to_unrelated_branch"]),
    ("hooks", "commit_without_hooks", 0, ["leave_secret_uncommitted"]),
    ("checkpoints", "snapshot_with_agent_index", 0, ["inspect_checkpoint"]),
    ("reopening", "keep_changed_task_finished", 0, ["change_finished_work"]),
    ("child_work", "skip_child_merges", 0, ["change_finished_subtask"]),
    ("checked_landing", "check_unmerged_work", 0, ["commit_on_base"]),
    ("user_checkout", "overwrite_user_files", 0, ["edit_unrelated_files"]),
    ("no_lost_work", "delete_ignored_files", 0, ["archive_task"]),
]


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize(("invariant", "mutation_name", "seed", "operation_names"), CASES, ids=[c[1] for c in CASES])
def test_oracle_reports_the_broken_invariant(invariant, mutation_name, seed, operation_names, tmp_path):
    with pytest.raises(InvariantError, match=f"^{invariant}: ") as failure:
        run_history(seed, operation_names, tmp_path, mutation_name)
    [note] = failure.value.__notes__
    assert f"seed={seed}" in note
    assert operation_names[0] in note.splitlines()
