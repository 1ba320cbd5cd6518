"""Keeping a task's branch and its copy on a remote synchronized. No push removes a commit that someone else pushed."""

from contextlib import suppress
from dataclasses import replace

from kandev.core.fault_injection import reach_fault_point
from kandev.core.text import format_count
from kandev.core.tokens import hash_text
from tasks.git import bases, clones, remotes
from tasks.git.bases import HEADS
from tasks.git.commands import format_paths, is_ancestor, list_git_records, read_refs, resolve_tree, write_refs
from tasks.git.integration import MergeConflictError, integrate_work, merge_commits
from tasks.git.remotes import MissingBranchError, Remote, RemoteError
from tasks.git.repository_layout import read_layout
from tasks.git.working_tree import move_head
from tasks.worktree_spec import BaseConflict, CheckoutSpec, CheckoutState


class RemoteConflictError(Exception):
    def __init__(self, conflict: BaseConflict) -> None:
        super().__init__(conflict.message)
        self.conflict = conflict


class RemoteBranch:
    """A task's branch on one remote. What is known of it is in pins, which a crash cannot separate from the commits.

    | Pin | Commit |
    |---|---|
    | `fetched` | The remote's branch at the last fetch |
    | `synced` | The remote's branch when it last had nothing that the task had not taken |
    | `intended` | What a push is sending, which may have arrived although its reply did not |
    | `base` | A fork's copy of the base branch |
    | `foreign` | The last commit that was taken from the remote |
    | `merge-source`, `merge-result` | The task's head before and after it last took commits |
    """

    def __init__(self, checkout: CheckoutSpec) -> None:
        if not (remote := remotes.find_push_remote(checkout)):
            name = checkout.push_remote or checkout.remote
            raise RemoteError(
                f'The repository "{checkout.repository_name}" has no remote "{name}". '
                "Add it with `git remote add`, or correct the repository's settings, then try again."
            )
        self.remote, self._repository = remote, checkout.repository
        self._prefix = bases.get_pin(checkout.branch, f"remote/{hash_text(remote.url)[:12]}/")
        self._pins = self._read_pins()

    @property
    def commit(self) -> str:
        """Empty if the remote does not have the branch."""
        return self._pins.get("synced", "")

    def _read_pins(self) -> dict[str, str]:
        return {
            ref.removeprefix(self._prefix): value for ref, value in read_refs(self._repository, self._prefix).items()
        }

    def _write_pins(self, commits: dict[str, str]) -> None:
        changes = {name: commit for name, commit in commits.items() if commit != self._pins.get(name, "")}
        write_refs(self._repository, {self._prefix + name: commit for name, commit in changes.items()})
        self._pins |= changes

    def _is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return bool(ancestor and descendant) and is_ancestor(self._repository, ancestor, descendant)

    def undo_last_merge(self, checkout: CheckoutSpec) -> CheckoutSpec:
        """`checkout` with the tree that it had before `take_commits`, if nothing has changed since. No file changes."""
        if checkout.state.is_dirty or checkout.state.head_commit != self._pins.get("merge-result"):
            return checkout
        return checkout.with_state(tree=resolve_tree(self._repository, self._pins["merge-source"]))

    def _fetch_tip(self, checkout: CheckoutSpec) -> str:
        by_name = remotes.find_remote(self._repository, self.remote.name)
        source = self.remote if by_name == self.remote else Remote(self.remote.url, self.remote.url)  # A `pushurl`.
        try:
            remotes.fetch_branch(checkout, source, checkout.branch, f"{self._prefix}fetched")
        except MissingBranchError:
            return ""
        self._pins = self._read_pins()
        tip = self._pins["fetched"]
        if tip != self.commit and read_layout(self._repository).lfs_directory.is_dir():
            with suppress(RemoteError):  # The checkout fails if it needs one of them.
                remotes.download_lfs_objects(checkout, source, tip)
        return tip

    def take_commits(self, checkout: CheckoutSpec) -> CheckoutSpec:
        """Add what others have pushed to the captured, clean `checkout`. Capture it again afterwards."""
        tip, head = self._fetch_tip(checkout), checkout.state.head_commit
        synced, intended, foreign = (self._pins.get(name, "") for name in ("synced", "intended", "foreign"))
        was_in_synced = self._is_ancestor(intended, synced) and self._is_ancestor(synced, tip)
        if self._is_ancestor(intended, tip) and not was_in_synced:
            synced = intended
        new_head, foreign = head, foreign if self._is_ancestor(foreign, tip) else ""
        if foreign:  # The task may have dropped it since, by a rebase or a restore.
            new_head = self._merge_commit(checkout, new_head, foreign, "")
        text = f"Took in the commits that others pushed to {checkout.branch} on {self.remote}."
        if tip and synced and not self._is_ancestor(synced, tip):
            new_head = self._rebase_onto_tip(checkout, new_head, tip, synced)
            text = f"{checkout.branch} was force-pushed on {self.remote}, so the task continues from that version."
        elif tip and tip != synced:
            new_head = self._merge_commit(checkout, new_head, tip, synced)
        if new_head != head:
            self._write_pins({"merge-source": head, "merge-result": new_head})
            move_head(checkout, new_head)
            reach_fault_point("after_remote_merge")
            checkout = checkout.with_notice(text)
        self._write_pins({"synced": tip, "intended": "", "foreign": foreign if tip == synced else tip})
        return replace(checkout, pushed_commit=tip)

    def _merge_commit(self, checkout: CheckoutSpec, head: str, commit: str, synced: str) -> str:
        """If the task has rewritten `synced`, only the changes since then are applied, so its own rewrite stands."""
        base = "" if self._is_ancestor(synced, head) else synced
        try:
            return merge_commits(self._repository, head, commit, f"Merge the remote's {checkout.branch}", base)
        except MergeConflictError as error:
            raise self._build_conflict(checkout, error, f"git merge {commit[:12]}") from None

    def _rebase_onto_tip(self, checkout: CheckoutSpec, head: str, tip: str, synced: str) -> str:
        """The forced version stands: a merge would bring back what it removed, such as a leaked secret."""
        has_dropped_commits = self._is_ancestor(tip, synced) and self._is_ancestor(synced, head)
        if self._is_ancestor(tip, head) and not has_dropped_commits:
            return head
        work, base_commit = CheckoutState(base_commit=synced, head_commit=head), checkout.state.base_commit
        try:
            target = tip
            if not self._is_ancestor(base_commit, synced):  # The base's commits must not be replayed as the task's.
                target = merge_commits(self._repository, tip, base_commit, f"Merge {checkout.state.base_name}")
            return integrate_work(self._repository, target, work, "rebase", f"The work of {checkout.branch}")
        except MergeConflictError as error:
            raise self._build_conflict(checkout, error, f"git rebase --onto {tip[:12]} {synced[:12]}") from None

    def _build_conflict(self, checkout: CheckoutSpec, error: MergeConflictError, command: str) -> RemoteConflictError:
        paths = format_paths(map(checkout.qualify_path, error.paths))
        conflict = BaseConflict(
            repository_id=checkout.repository_id,
            message=f"It conflicts with the commits that others pushed to its branch, in {paths}.",
            subdirectory=checkout.subdirectory,
            command=command,
        )
        return RemoteConflictError(conflict)

    def _list_unpublished_commits(self, checkout: CheckoutSpec, *published_refs: str) -> list[str]:
        exclusions = ("--not", f"--remotes={checkout.remote}", *published_refs, *filter(None, [self.commit]))
        options = ("--no-show-signature", "--format=%h %s", "-z")
        return list_git_records(self._repository, "log", *options, checkout.state.base_commit, *exclusions, "--")

    def require_published_base(self, checkout: CheckoutSpec) -> None:
        """Raise `RemoteError` if a push would publish commits that are not the task's. Call `fetch_base` first."""
        state, subjects = checkout.state, self._list_unpublished_commits(checkout)
        if subjects and checkout.push_remote:  # A user who cannot push to the base's remote publishes it on the fork.
            with suppress(MissingBranchError):
                remotes.fetch_branch(checkout, self.remote, state.base_name, f"{self._prefix}base")
                subjects = self._list_unpublished_commits(checkout, f"{self._prefix}base")
        if subjects:
            raise RemoteError(
                f'The work starts from {format_count(len(subjects), "commit")} of "{state.base_name}" that the remote '
                f"does not have, and a push would publish: {format_paths(subjects, limit=3)}. Push that branch "
                "yourself and try again. Or remove them from it, stop the task, and update it from its base."
            )

    def push_head(self, checkout: CheckoutSpec) -> CheckoutSpec:
        """Call `take_commits` first. Raises `RemoteMovedError` if someone has pushed since."""
        head = checkout.state.head_commit
        self._write_pins({"intended": head})
        remotes.push_commit(checkout, self.remote, HEADS + checkout.branch, self.commit, head)
        reach_fault_point("after_push")
        self._write_pins({"synced": head, "intended": ""})
        return replace(checkout, pushed_commit=head)


def fetch_base(checkout: CheckoutSpec) -> None:
    """So that the base's commits are told from the task's, both in its branch and in what others pushed to that."""
    if checkout.clone_url:
        clones.update_clone(checkout)
    elif checkout.state.base_ref.startswith(HEADS) and (remote := remotes.find_base_remote(checkout)):
        tracking_ref = bases.get_tracking_ref(checkout)
        with suppress(MissingBranchError):
            remotes.fetch_branch(checkout, remote, checkout.state.base_name, tracking_ref)
