"""Keeping a task's branch in the user's repository and in the task's git directory synchronized."""

import os
from pathlib import Path

from tasks.git import bases, submodules, transfer, user_checkouts
from tasks.git.bases import HEADS, get_pin, get_tracking_ref
from tasks.git.commands import GitError, find_common_directory, is_ancestor, read_refs, try_git, write_refs
from tasks.git.git_directory import PUBLISHED_REF, has_current_settings
from tasks.git.integration import merge_commits
from tasks.git.repository_layout import read_layout
from tasks.git.working_tree import move_head
from tasks.sandbox.files import read_file
from tasks.worktree_spec import CheckoutSpec

USER_BRANCH_REF = "refs/remotes/user/branch"


def _read_loose_ref(git_directory: Path, ref: str) -> str:
    return os.fsdecode(read_file(git_directory / ref)).strip()


def is_known_synchronized(checkout: CheckoutSpec, *, requires_base: bool = False) -> bool:
    """Whether neither the task's branch nor its base has moved in the user's repository. It starts no process.

    False is always safe, and is the answer for a branch that is not stored as a loose file. A base that is not
    stored so counts as unmoved, unless `requires_base`.
    """
    state, own_directory = checkout.state, checkout.git_directory
    if not has_current_settings(checkout):
        return False
    common_directory = read_layout(checkout.repository).common_directory
    if _read_loose_ref(common_directory, HEADS + checkout.branch) != state.head_commit:
        return False
    if requires_base and (state.landed_commit or state.is_on_base) and not bases.is_task_branch(state.base_ref):
        return False  # A landing has moved the base, which may be back at the commit that was last seen.
    base_tip = _read_loose_ref(common_directory, state.base_ref)
    return base_tip == _read_loose_ref(own_directory, state.base_ref) if base_tip else not requires_base


def transfer_commit(checkout: CheckoutSpec, commit: str) -> None:
    """Copy `commit` to the user's repository, with the LFS objects and submodule commits that it may refer to."""
    candidates = dict.fromkeys(filter(None, (commit, checkout.state.head_commit, checkout.state.base_commit)))
    if commit in (known_commits := transfer.filter_existing_commits(checkout.repository, candidates)):
        return
    transfer.copy_lfs_objects(checkout.git_directory, checkout.repository)
    for directory, repository in submodules.iterate_user_repositories(checkout):
        transfer.copy_lfs_objects(find_common_directory(directory), repository)
    submodules.publish_submodule_commits(checkout, get_pin(checkout.branch, "kept"))
    transfer.copy_own_commit(checkout.repository, checkout.git_directory, commit, known_commits)


class Publisher:
    """One exchange of commits with the user's repository. It reads the refs of each side once."""

    def __init__(self, checkout: CheckoutSpec) -> None:
        self._repository, self._git_directory, self._branch = (
            checkout.repository,
            checkout.git_directory,
            checkout.branch,
        )
        self._ref = HEADS + checkout.branch
        self.user_refs = read_refs(self._repository, self._ref, get_pin(self._branch, ""), get_tracking_ref(checkout))
        self.own_refs = read_refs(self._git_directory, HEADS, PUBLISHED_REF)

    def move_pins(self, **commits: str) -> None:
        """Point the pins with these names at `commits`. A commit that a pin would abandon gets a pin of its own."""
        updates = {}
        for name, commit in commits.items():
            pin = get_pin(self._branch, name)
            if commit and (previous := self.user_refs.get(pin)) != commit:
                updates[pin] = commit
                if previous and not is_ancestor(self._repository, previous, commit):
                    updates[get_pin(self._branch, f"{'kept' if name == 'head' else 'old-base'}/{previous}")] = previous
        write_refs(self._repository, updates)
        self.user_refs |= updates

    def set_own_ref(self, ref: str, commit: str) -> None:
        if self.own_refs.get(ref) != commit:
            write_refs(self._git_directory, {ref: commit})
            self.own_refs[ref] = commit

    def pin_head(self, checkout: CheckoutSpec, head: str) -> None:
        if self.user_refs.get(get_pin(self._branch, "head")) != head:
            transfer_commit(checkout, head)
            self.move_pins(head=head)

    def keep_commit(self, checkout: CheckoutSpec, commit: str) -> None:
        transfer_commit(checkout, commit)
        write_refs(self._repository, {get_pin(self._branch, f"kept/{commit}"): commit})

    def take_user_commits(self, checkout: CheckoutSpec, head: str) -> tuple[CheckoutSpec, str]:
        """Bring in what the user has committed to the task's branch in their repository, and return the new head."""
        published, user_head = self.own_refs.get(PUBLISHED_REF), self.user_refs.get(self._ref)
        if not user_head or user_head in (published, head):
            return checkout, head
        self.move_pins(user=user_head)
        try:
            # If the agent has added nothing, the user's version stands, even if it amends or drops commits.
            new_head = user_head
            if head != published:
                new_head = merge_commits(self._repository, head, user_head, "Merge the user's commits")
            if new_head != head:
                move_head(checkout, new_head)
                text = f"Took in the commits that were added to {self._branch} in the repository."
                checkout = checkout.with_notice(text)
        except GitError as error:
            self.set_own_ref(USER_BRANCH_REF, user_head)
            remedy = "Commit, then run `git merge user/branch`."
            return checkout.with_state(
                problem=f"The user has added commits to this branch. {error.message} {remedy}"
            ), head
        self.set_own_ref(PUBLISHED_REF, user_head)
        return checkout, new_head

    def publish_branch(self, checkout: CheckoutSpec, head: str) -> CheckoutSpec:
        """Set the task's branch in the user's repository to `head`, unless the user has moved it or is using it."""
        user_head = self.user_refs.get(self._ref, "")
        if user_head != head:
            if user_head not in ("", self.own_refs.get(PUBLISHED_REF)):
                return checkout
            if user_head and (users := user_checkouts.find_branch_users(self._repository, self._ref)):
                if head == checkout.state.head_commit:
                    return checkout
                return checkout.with_notice(
                    f"{self._branch} is checked out in …/{users[0].path.name}, so it was not moved. "
                    f"The task's latest commit is at {get_pin(self._branch, 'head')}."
                )
            if try_git(
                self._repository, "update-ref", "-m", "kandev: turn ended", self._ref, head, user_head
            ).returncode:
                return checkout  # The user moved it just now. The next capture takes that in.
        self.set_own_ref(PUBLISHED_REF, head)
        return checkout
