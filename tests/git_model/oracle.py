"""What must hold whenever the server is idle. It reads git and the scripts' logs, and imports no product code."""

import hashlib
import itertools
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.git_model.user_repository import USER_NAME, run_git, try_git

INVARIANTS = {
    "fixed_base": "Work lands on the base that its task started from, with no commit that is not the task's.",
    "own_commits": "A task's work is all the commits that it added. An ambiguous state goes back once.",
    "hooks": "Nothing lands that skipped the hooks, and generated files are never committed.",
    "checkpoints": "Every turn ends with a checkpoint that can be restored, and that leaves the index as it was.",
    "reopening": "A change to finished work is checked again. A turn that changes nothing leaves it finished.",
    "child_work": "A completed parent has the work of each completed child.",
    "checked_landing": "The base moves forwards, once per landing, to a tree that has passed the checks.",
    "user_checkout": "The user's checkout is as they left it, except for what has landed.",
    "no_lost_work": "Commits stay reachable, and ignored files are kept.",
    "revision": "A merge or an approval counts only for the revision that it names.",
    "liveness": "A task finishes, or asks for a person. Work that nothing blocks can land.",
}
GENERATED_FILES = {"generated", ".venv", ".env"}  # By the setup script and `copy_files`.
# Any agent may change or delete these, so they belong to no task.
_SHARED_PREFIXES = ("shared", "vendor", "broken-", "exclusive-", "secret-", "nested-")


class InvariantError(AssertionError):
    """`invariant` is a key of `INVARIANTS`."""

    def __init__(self, invariant, message):
        super().__init__(f"{invariant}: {message}")
        self.invariant = invariant


def require_invariant(invariant, condition, message):
    if not condition:
        raise InvariantError(invariant, message)


class Landing(NamedTuple):
    old_commit: str
    new_commit: str
    message: str


class Turn(NamedTuple):
    """The checkout at the end of a turn, as the agent saw it."""

    task_id: str
    git_directory: Path
    tree: str
    index_hash: str
    commits: list


class Oracle:
    def __init__(self, history):
        self.history, self.user = history, history.user
        self._landing_counts = dict.fromkeys(self.user.branches, 0)
        self._verified_rows = {}
        self._checkout_state = self.user.read_checkout_state()

    def verify_checkout(self):
        difference = set(self.user.read_checkout_state().items()) ^ set(self._checkout_state.items())
        require_invariant("user_checkout", not difference, f"The user's checkout differs in {difference}.")

    @contextmanager
    def allow_checkout_changes(self):
        """The block is the user's own work in their checkout."""
        self.verify_landings()
        self.verify_checkout()
        yield
        self._checkout_state = self.user.read_checkout_state()

    def read_turns(self, task):
        records = self.history.read_records("turns.log")
        return [Turn(row[0], Path(row[1]), row[2], row[3], row[4:]) for row in records if row[0] == task.id]

    def verify_invariants(self, *, is_final=False):
        """Unless `is_final`, skip the tasks that have not changed since the last call."""
        history = self.history
        assert not history.read_records("agent-errors.log"), history.describe_agent_error()
        self.verify_landings()
        self.verify_checkout()
        for task in history.tasks:
            turns = self.read_turns(task)
            version = (task.row, len(turns), task.is_deleted, [child.row for child in history.list_children(task)])
            if is_final or self._verified_rows.get(task) != version:
                self._verified_rows[task] = version
                self._verify_task(task, turns)

    def verify_landings(self):
        for branch in self.user.branches:
            landings = self._read_landings(branch)
            for landing in landings[self._landing_counts[branch] :]:
                self._verify_landing(branch, landing)
            self._landing_counts[branch] = len(landings)

    def verify_untouched_checkout(self, task):
        """The task's index and HEAD are as its last turn left them."""
        turn = self.read_turns(task)[-1]
        index_entries = try_git(task.directory, "ls-files", "--stage").stdout.encode()
        index_hash = hashlib.sha1(b"blob %d\0%s" % (len(index_entries), index_entries)).hexdigest()
        is_untouched = (index_hash, run_git(task.directory, "rev-parse", "HEAD")) == (turn.index_hash, turn.commits[-1])
        require_invariant("checkpoints", is_untouched, f"The checkpoint has changed the index or HEAD of {task.name}.")

    def _read_landings(self, branch):
        """The moves of `branch` that the user did not make, oldest first."""
        output = self.user.run_git("log", "--walk-reflogs", "--format=%H|%gn|%gs", f"refs/heads/{branch.name}")
        entries = [line.split("|", 2) for line in reversed(output.splitlines())]
        return [Landing(old[0], new[0], new[2]) for old, new in itertools.pairwise(entries) if new[1] != USER_NAME]

    def _verify_landing(self, branch, landing):
        history, user, (old, new, message) = self.history, self.user, landing
        task = next(task for task in history.tasks if task.id.replace("-", "")[:12] in message and task.id)
        label = f"The landing of {task.name} on {branch.name} ({old[:8]}..{new[:8]})"
        history.log_step(f"landed: {task.name} on {branch.name}, {old[:8]}..{new[:8]}")
        require_invariant("fixed_base", branch is task.base, f"{label} should have been on {task.base.name}.")
        is_rebased = user.is_rebasing and branch is user.current_branch
        require_invariant("user_checkout", not is_rebased, f"{label} moved a branch that the user is rebasing.")
        require_invariant("checked_landing", user.is_ancestor(old, new), f"{label} discarded commits.")
        old_tree, tree, submodule_commit = user.run_git("rev-parse", f"{old}:", f"{new}:", f"{new}:vendor").split()
        require_invariant("checked_landing", tree != old_tree, f"{label} changed nothing, so it is a repetition.")
        if task is not history.forced_task:
            is_checked = any(row[1] == tree for row in history.read_records("checks.log"))
            require_invariant("checked_landing", is_checked, f"{label} has a tree that the check has not passed.")
            is_accepted = [tree] in history.read_records("hooks.log")
            require_invariant("hooks", is_accepted, f"{label} has a tree that the hook has not accepted.")
            secrets = user.run_git(
                "log", "--format=", "--name-only", "--diff-filter=A", f"{old}..{new}", "--", "secret-*"
            )
            require_invariant("hooks", not secrets, f"{label} has a commit that adds {secrets}.")
        changed_files = set(user.run_git("diff", "--name-only", "--no-renames", old, new).split())
        self._verify_changed_files(task, changed_files, label)
        self._verify_head_files(task, new, label)
        kept_commits = run_git(user.path / "vendor", "rev-list", "--all")
        require_invariant("no_lost_work", submodule_commit in kept_commits, f"{label} lacks its submodule's commit.")

    def _verify_changed_files(self, task, changed_files, label):
        require_invariant("hooks", not changed_files & GENERATED_FILES, f"{label} has generated files.")
        own_files = {name for member in self.history.tasks if member.root is task for name in member.written_files}
        other_files = {name for name in changed_files - own_files if not name.startswith(_SHARED_PREFIXES)}
        require_invariant("fixed_base", not other_files, f"{label} changed {other_files}, which are not the task's.")
        if not task.is_merge_requested:
            require_invariant("revision", task.workflow_name != "manual", f"{label} was not requested.")
            unapproved_files = (changed_files & task.expected_files) - task.approved_files
            is_approved = task.workflow_name != "approval" or not unapproved_files
            require_invariant("revision", is_approved, f"{label} has the unapproved files {unapproved_files}.")

    def _verify_head_files(self, task, commit, label):
        """`commit` claims to have all the task's work."""
        files = self.user.list_files(commit)
        missing_files = task.expected_files - self.history.dropped_files - files
        require_invariant("own_commits", not missing_files, f"{label} lacks {missing_files}.")
        for child in self.history.list_children(task):
            if child.is_active and child.is_completed:
                missing_files = child.expected_files - self.history.dropped_files - files
                require_invariant("child_work", not missing_files, f"{label} lacks {missing_files} of {child.name}.")
        if files & self.history.submodule_bump_files:
            is_bumped = self.user.run_git("rev-parse", f"{commit}:vendor") != self.user.initial_submodule_commit
            require_invariant("own_commits", is_bumped, f"{label} has reverted a submodule bump.")

    def _verify_task(self, task, turns):
        if not turns:
            return
        git_directory = turns[-1].git_directory
        self._verify_work_is_kept(task, turns, git_directory)
        if task.is_deleted:
            return
        head = run_git(git_directory, "rev-parse", f"refs/heads/{task.branch}")
        self._verify_branch(task, git_directory, head)
        self._verify_checkpoints(task, turns, git_directory)
        if not task.is_active:
            return
        require_invariant(
            "liveness", task.wait_kind not in ("brake", "failed"), f"{task.name}: {task.row['waiting_on']}"
        )
        if task.is_completed:
            expected_files = task.expected_files - self.history.dropped_files
            checks = self.history.read_records("checks.log")
            is_checked = any(row[0] == task.id and expected_files <= set(row[2:]) for row in checks)
            require_invariant(
                "reopening", is_checked or task.was_forced, f"{task.name} is completed with unchecked work."
            )
            self._verify_head_files(task, head, f"The branch of the completed task {task.name}")
        if task.is_completed and task.row["merge_status"] == "merged" and not task.parent:
            missing_files = task.expected_files - self.history.dropped_files - self.user.list_files(task.base.name)
            require_invariant("own_commits", not missing_files, f"{task.name} is merged without {missing_files}.")

    def _verify_work_is_kept(self, task, turns, git_directory):
        """A reflog expires, so it does not count, except for the stash, which is one."""
        kept_commits = self.user.run_git("rev-list", "--all")
        if git_directory.is_dir():
            kept_commits += run_git(git_directory, "rev-list", "--all")
            kept_commits += try_git(git_directory, "rev-list", "--walk-reflogs", "refs/stash", "--").stdout
        lost_commits = {commit for turn in turns for commit in turn.commits if commit not in kept_commits}
        require_invariant("no_lost_work", not lost_commits, f"No ref holds the commits {lost_commits} of {task.name}.")
        trash_directory = self.history.server.data_directory / "trash"
        for name in task.ignored_files:
            is_kept = (task.directory / name).exists() or any(trash_directory.glob(f"*/{name}"))
            require_invariant("no_lost_work", is_kept, f"The ignored file {name} of {task.name} is gone.")
        if not task.directory.exists():
            options = ("--all", "--format=", "--name-only")
            missing_files = task.expected_files - set(self.user.run_git("log", *options).split())
            require_invariant("no_lost_work", not missing_files, f"{task.name} was removed without {missing_files}.")

    def _verify_branch(self, task, git_directory, head):
        committed_files = set(run_git(git_directory, "log", "--format=", "--name-only", head, "--").split())
        secrets = {name for name in committed_files if name.startswith("secret-")} - self.history.unverified_secrets
        forbidden_files = secrets | (committed_files & GENERATED_FILES)
        require_invariant("hooks", not forbidden_files, f"The branch of {task.name} has {forbidden_files}.")
        if task.is_active and task.directory.exists() and not task.was_checked_out:
            published = try_git(self.user.path, "rev-parse", f"refs/heads/{task.branch}").stdout.strip()
            require_invariant("no_lost_work", published == head, f"The user's {task.branch} is not at {head}.")

    def _verify_checkpoints(self, task, turns, git_directory):
        server = self.history.server
        checkpoints = server.list_history(task.id, "checkpoints")
        runs = [
            run for run in server.list_history(task.id, "runs") if (run["kind"], run["status"]) == ("prompt", "done")
        ]
        run_ids = {checkpoint["run_id"] for checkpoint in checkpoints}
        numbers = [run["number"] for run in runs if run["id"] not in run_ids]
        require_invariant("checkpoints", not numbers, f"The turns {numbers} of {task.name} have no checkpoint.")
        kept_trees = run_git(git_directory, "for-each-ref", "--format=%(tree)")
        missing_trees = {turn.tree for turn in turns if turn.tree not in kept_trees}
        require_invariant("checkpoints", not missing_trees, f"No ref has the files {missing_trees} of {task.name}.")
