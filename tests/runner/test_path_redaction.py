"""Every member can read a git error, so it has no host path."""

import pytest

from tasks.git.commands import GitError, run_git


@pytest.mark.parametrize(
    ("message", "expected_message"),
    [
        ("cannot change to '/home/ada/My Projects/app': gone", "cannot change to '…/app': gone"),
        ("unfinished in /home/ada/app. Finish it.", "unfinished in …/app. Finish it."),
        ("cannot read file:///srv/git/app.git/", "cannot read file://…/app.git"),
        ("/data/worktrees/fix-1/src/a.py:3: bad", "src/a.py:3: bad"),
        ("no branch holds /data/worktrees/fix-1", "no branch holds …/fix-1"),
        ("'https://localhost/org/app.git' has no refs/heads/a/b in src/a.py, and / or", None),
    ],
)
def test_absolute_path_is_reduced_to_its_last_name(settings, message, expected_message):
    settings.DATA_DIR = "/data"
    assert str(GitError(message)) == (expected_message or message)


def test_only_the_full_message_has_the_path_that_git_printed(tmp_path):
    with pytest.raises(GitError, match="…/moved") as caught:
        run_git(tmp_path / "moved", "status")
    assert str(tmp_path) not in caught.value.message and str(tmp_path) in caught.value.full_message
