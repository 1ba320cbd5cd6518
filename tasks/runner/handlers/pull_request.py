"""A pull request run. Before each write to the host it looks for that write's effect, so it can be repeated."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import override
from uuid import UUID

from kandev.core.fault_injection import reach_fault_point
from tasks.git import bases, pushing
from tasks.git import pull_requests as git_pull_requests
from tasks.git.commands import resolve_commit
from tasks.integrations.code_hosts import base as hosts
from tasks.integrations.code_hosts import create_code_host
from tasks.lifecycle.dispatch import pull_request_reports
from tasks.lifecycle.dispatch.pull_request_claims import PullRequestClaim
from tasks.lifecycle.dispatch.pull_request_reports import FoundPullRequest, PullRequestResult
from tasks.lifecycle.store.pull_requests import PullRequestOperation
from tasks.models import PullRequest
from tasks.runner import pull_request_text
from tasks.runner.handlers.base import RunHandler
from tasks.runner.handlers.remote_branches import push_task_work, take_remote_commits
from tasks.runner.repository_remotes import RepositoryRemote, get_repository_remote
from tasks.runner.run_context import UserActionRequiredError, call_with_retry
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec


@dataclass(frozen=True)
class _Connection:
    client: hosts.CodeHost
    code_host_id: UUID
    remote: RepositoryRemote


class PullRequestHandler(RunHandler[PullRequestClaim]):
    is_exclusive = True

    @override
    async def execute_run(self) -> None:
        operations = {
            PullRequestOperation.OPEN: self._open,
            PullRequestOperation.LINK: self._link,
            PullRequestOperation.PUSH: self._push,
            PullRequestOperation.FETCH: self._fetch,
            PullRequestOperation.MERGE: self._merge,
            PullRequestOperation.FINISH: self._finish,
        }
        with ExitStack() as self._clients:
            result = await self._context.run_unless_stopped(operations[self.claim.operation]())
        await self._report(pull_request_reports.finish_operation, result)

    async def _report(self, function: Callable[..., None], *arguments: object) -> None:
        await call_with_retry(function, self.claim.task_id, self.claim.run_id, *arguments)

    async def _connect(self, checkout: CheckoutSpec) -> _Connection:
        remote = await get_repository_remote(checkout.repository_id)
        if not (connection := remote.connection):
            raise UserActionRequiredError(
                f'No code host serves the remote of "{checkout.repository_name}". '
                "Add one under Code hosts in the admin, then try again."
            )
        client = await asyncio.to_thread(create_code_host, connection.kind, connection.url, connection.token)
        return _Connection(self._clients.enter_context(client), connection.id, remote)

    def _get_checkout(self, repository_id: UUID) -> CheckoutSpec:
        checkout = self.claim.worktree.find_checkout(repository_id)
        assert checkout, "A task that has files cannot lose a repository."
        return checkout

    def _iterate_open_pull_requests(self) -> Iterator[PullRequest]:
        return (row for row in self.claim.pull_requests if row.is_open and row.is_own)

    async def _open(self) -> PullRequestResult:
        claim = self.claim
        connections = {  # First, so that nothing is pushed for a pull request that cannot be opened.
            checkout.repository_id: await self._connect(checkout)
            for checkout in claim.worktree.checkouts
            if checkout.repository_id in claim.repository_ids and checkout.state.has_unmerged_work
        }
        push = await push_task_work(claim, self._resources)
        if push.has_failed:
            return PullRequestResult(push=push)
        opened = []
        for checkout in push.worktree.checkouts:
            if checkout.pushed_commit and checkout.state.has_unmerged_work:
                connection = connections.get(checkout.repository_id) or await self._connect(checkout)
                values = await asyncio.to_thread(self._find_or_create, connection, checkout)
                await self._record_pull_request(connection, checkout, values)
                opened.append((connection, values))
        await asyncio.to_thread(_link_siblings, opened)
        await self._post_replies()
        return PullRequestResult(push=push)

    def _find_or_create(self, connection: _Connection, checkout: CheckoutSpec) -> hosts.PullRequest:
        claim, client, remote = self.claim, connection.client, connection.remote
        head = {"head_repository": remote.push_path, "head_branch": checkout.branch}
        found = client.find_pull_request(remote.base_path, **head)
        if found and is_for_current_work(claim, found, checkout):
            return found
        template = git_pull_requests.read_template(checkout) if claim.appends_template else ""
        created = client.create_pull_request(
            remote.base_path,
            **head,
            base_branch=checkout.state.base_name,
            title=claim.pull_request_title,
            body=pull_request_text.format_text(claim.body, template),
            is_draft=claim.is_draft,
        )
        reach_fault_point("after_pull_request_created")
        return created

    async def _record_pull_request(
        self, connection: _Connection, checkout: CheckoutSpec, values: hosts.PullRequest
    ) -> None:
        is_own_repository = (values.head_repository or "").casefold() == connection.remote.push_path.casefold()
        found = FoundPullRequest(
            repository_id=checkout.repository_id,
            code_host_id=connection.code_host_id,
            repository_path=connection.remote.base_path,
            values=values,
            is_own=is_own_repository and values.head_branch == checkout.branch,
        )
        await self._report(pull_request_reports.record_pull_request, found)

    async def _link(self) -> PullRequestResult:
        """A failure ends the run: holding it would stop the task for a mistyped number."""
        assert self.claim.link_target
        repository_id, number = self.claim.link_target
        checkout = self._get_checkout(repository_id)
        try:
            connection = await self._connect(checkout)
            values = await asyncio.to_thread(connection.client.get_pull_request, connection.remote.base_path, number)
        except (UserActionRequiredError, hosts.CodeHostError) as error:
            return PullRequestResult(error=str(error))
        await self._record_pull_request(connection, checkout, values)
        return PullRequestResult()

    async def _push(self) -> PullRequestResult:
        push = await push_task_work(self.claim, self._resources)
        if not push.has_failed:
            await self._post_replies()
        return PullRequestResult(push=push)

    async def _post_replies(self) -> None:
        for pull_request in self._iterate_open_pull_requests():
            if not (replies := [reply for reply in self.claim.replies if reply.pull_request_id == pull_request.id]):
                continue
            client = (await self._connect(self._get_checkout(pull_request.repository_id))).client
            key = (pull_request.repository_path, pull_request.number)
            comments = (await asyncio.to_thread(client.get_snapshot, *key)).comments
            thread_ids = {comment.id: comment.thread_id for comment in comments}
            posted_ids = {pull_request_text.parse_reply_id(comment.body) for comment in comments}
            for reply in replies:
                if str(reply.comment_id) not in posted_ids:
                    body = pull_request_text.format_reply(reply.comment_id, reply.author, reply.body)
                    if thread_id := thread_ids.get(reply.thread_comment_id):
                        await asyncio.to_thread(client.reply_to_thread, *key, thread_id, body)
                    else:  # The thread was deleted on the host.
                        await asyncio.to_thread(client.post_comment, *key, body)
                    reach_fault_point("after_reply_posted")
                await self._report(pull_request_reports.record_reply, reply.comment_id)

    async def _fetch(self) -> PullRequestResult:
        push = await take_remote_commits(self.claim, self._resources)
        return PullRequestResult(push=push, base_tips=await asyncio.to_thread(_read_base_tips, push.worktree))

    async def _merge(self) -> PullRequestResult:
        """All of them are read again first: the stored state may be a minute old, and merges cannot be undone."""
        pairs = [
            (row, await self._connect(self._get_checkout(row.repository_id)))
            for row in self._iterate_open_pull_requests()
        ]
        remaining_pairs = [pair for pair in pairs if not await self._adopt_interrupted_merge(*pair)]
        if not self.claim.is_user_request and await asyncio.to_thread(_has_newer_state, remaining_pairs):
            return PullRequestResult(is_superseded=True)
        for pull_request, connection in remaining_pairs:
            try:
                merge_commit = await asyncio.to_thread(
                    connection.client.merge_pull_request,
                    pull_request.repository_path,
                    pull_request.number,
                    head_commit=pull_request.head_commit,
                    strategy=hosts.MergeStrategy(self._get_checkout(pull_request.repository_id).merge_strategy),
                )
            except (hosts.RejectedError, hosts.ForbiddenError) as error:
                return PullRequestResult(error=str(error))
            reach_fault_point("after_pull_request_merged")
            await self._report(pull_request_reports.record_merge, pull_request.id, merge_commit)
        return PullRequestResult()

    async def _adopt_interrupted_merge(self, pull_request: PullRequest, connection: _Connection) -> bool:
        """After a disconnect, Gitea moves the base but leaves the pull request open, and would merge it again."""
        worktree = await self._resources.task_files.reload(self.claim.worktree)
        checkout = worktree.find_checkout(pull_request.repository_id)
        assert checkout
        if not (base_tip := await asyncio.to_thread(git_pull_requests.find_base_tip_with_work, checkout)):
            return False
        key = (pull_request.repository_path, pull_request.number)
        values = await asyncio.to_thread(connection.client.get_pull_request, *key)
        if values.head_commit != pull_request.head_commit:
            return False
        await self._report(pull_request_reports.record_merge, pull_request.id, values.merge_commit or base_tip)
        if values.state == hosts.PullRequestState.OPEN:
            with suppress(hosts.CodeHostError):  # The work has landed whether or not this succeeds.
                await asyncio.to_thread(connection.client.close_pull_request, *key)
        return True

    async def _finish(self) -> PullRequestResult:
        """The base is fetched before the task completes, so that its dependents start from the merge."""
        result, worktree = PullRequestResult(), await self._resources.task_files.reload(self.claim.worktree)
        for pull_request in self.claim.pull_requests:
            checkout = worktree.find_checkout(pull_request.repository_id)
            if checkout and pull_request.is_own and pull_request.state == PullRequest.State.MERGED:
                await asyncio.to_thread(pushing.fetch_base, checkout)
                result.landed_commits[pull_request.id] = await asyncio.to_thread(
                    git_pull_requests.find_landed_commit, checkout, pull_request.head_commit
                )
        return result


def is_for_current_work(claim: PullRequestClaim, found: hosts.PullRequest, checkout: CheckoutSpec) -> bool:
    """One that has ended also counts if the poller has yet to report that, or if a crashed attempt opened it."""
    is_work_merged = found.state == hosts.PullRequestState.MERGED and found.head_commit == checkout.pushed_commit
    if found.state == hosts.PullRequestState.OPEN or is_work_merged:
        return True
    for row in claim.pull_requests:
        if (row.repository_id, row.number) == (checkout.repository_id, found.number) and row.affects_task:
            return row.is_open
    return claim.is_retry


def _has_newer_state(pairs: list[tuple[PullRequest, _Connection]]) -> bool:
    for pull_request, connection in pairs:
        key = (pull_request.repository_path, pull_request.number)
        if connection.client.get_fingerprints([key]).get(key) != pull_request.fingerprint:
            return True
    return False


def _link_siblings(opened: list[tuple[_Connection, hosts.PullRequest]]) -> None:
    for connection, values in opened:
        if missing_urls := [other.url for _, other in opened if other is not values and other.url not in values.body]:
            body = f"{values.body}\n\n{pull_request_text.format_links(missing_urls)}".strip()
            connection.client.update_pull_request(
                connection.remote.base_path, values.number, title=values.title, body=body
            )


def _read_base_tips(worktree: WorktreeSpec) -> dict[UUID, str]:
    return {
        spec.repository_id: resolve_commit(spec.repository, bases.get_tracking_ref(spec)) for spec in worktree.checkouts
    }
