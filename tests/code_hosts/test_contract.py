"""What every `CodeHost` does. A real repository is expensive, so each test covers one subject in several steps."""

import contextlib

import pytest

from tasks.integrations.code_hosts.base import (
    AuthenticationError,
    BranchProtectionError,
    CheckStatus,
    CommentKind,
    ForbiddenError,
    HeadMovedError,
    MergeConflictError,
    MergeStrategy,
    NotFoundError,
    PullRequestState,
    RejectedError,
    ReviewState,
    UnavailableError,
    WebhookHint,
    WebhookSignatureError,
)
from tests.code_hosts.loopback import LoopbackServer, Response
from tests.support.server import wait_until

BRANCH = "kandev/fix-é#1"
FILES = {"app.py": "one\ntwo\nthree\n", "README.md": "Changed\n"}
BODY = 'Café <b>&amp;</b> "☃" @nobody\n\n/close\n```\n/merge\n  /usr/bin\n```\n\n<!-- kandev:1f3a -->'


def poll_until(condition):
    return wait_until(condition, timeout=60, interval=0.2)


def create_pull_request(project, host, branch=BRANCH, **fields):
    defaults = {"head_repository": project.name, "base_branch": "main", "title": "Fix it", "body": BODY}
    return host.create_pull_request(project.name, head_branch=branch, **defaults | fields)


def open_pull_request(project, host):
    """Return it after the host has checked it for conflicts."""
    project.create_commit(BRANCH, FILES)
    number = create_pull_request(project, host).number
    poll_until(lambda: host.get_pull_request(project.name, number).has_conflict is False)
    return host.get_pull_request(project.name, number)


def merge_pull_request(project, host, number, head_commit, strategy=MergeStrategy.MERGE):
    def attempt_merge():
        with contextlib.suppress(UnavailableError):  # The host is checking for conflicts.
            return host.merge_pull_request(project.name, number, head_commit=head_commit, strategy=strategy)

    return poll_until(attempt_merge)


def test_user_repository_and_their_errors(project, host, connect):
    user, repository = host.get_user(), host.get_repository(project.name)
    git_usernames = {"github": "x-access-token", "gitlab": "oauth2", "gitea": project.bot.login}
    assert (user.login, user.git_username) == (project.bot.login, git_usernames[project.kind])
    assert (repository.full_name, repository.default_branch) == (project.name, "main")
    assert (repository.url, repository.clone_url) == (f"{project.url}/{project.name}", f"{repository.url}.git")
    assert repository.can_push and repository.parent_full_name is None
    assert not connect(project.outsider.token).get_repository(project.name).can_push

    with pytest.raises(AuthenticationError, match="Replace it") as error:
        connect("expired-token").get_user()
    assert "expired-token" not in str(error.value)
    for name in ("missing/missing", "../user", f"{project.name}?x", ""):
        with pytest.raises(NotFoundError):
            host.get_repository(name)
    with pytest.raises(NotFoundError):
        host.get_snapshot(project.name, 999)
    with pytest.raises(NotFoundError):
        host.list_checks(project.name, "missing")
    assert host.get_fingerprints([(project.name, 999), ("missing/missing", 1)]) == {}


def test_pull_request_is_created_updated_and_found_in_any_state(project, host, connect):
    def find_pull_request():
        return host.find_pull_request(project.name, head_repository=project.name.upper(), head_branch=BRANCH)

    commit = project.create_commit(BRANCH, FILES)
    assert find_pull_request() is None
    created = create_pull_request(project, host, is_draft=True)
    assert (created.state, created.is_draft, created.title, created.body) == ("open", True, "Fix it", BODY)
    assert (created.head_repository, created.head_branch, created.head_commit) == (project.name, BRANCH, commit)
    assert (created.author, created.base_branch, created.merge_commit) == (project.bot.login, "main", None)
    assert created.url.startswith(f"{project.url}/{project.name}/")
    assert find_pull_request().number == created.number
    with pytest.raises(RejectedError, match="already exists"):
        create_pull_request(project, host)
    with pytest.raises(RejectedError, match="is a draft"):
        merge_pull_request(project, host, created.number, commit)
    with pytest.raises(ForbiddenError):
        connect(project.outsider.token).update_pull_request(project.name, created.number, title="No", body="No")

    host.update_pull_request(project.name, created.number, title="Fix that", body=f"New\n{BODY}")
    updated = host.get_pull_request(project.name, created.number)
    assert (updated.title, updated.body, updated.is_draft) == ("Fix that", f"New\n{BODY}", True)

    host.close_pull_request(project.name, created.number)
    assert (find_pull_request().number, find_pull_request().state) == (created.number, PullRequestState.CLOSED)
    with pytest.raises(RejectedError, match="is closed"):
        merge_pull_request(project, host, created.number, commit)
    second = create_pull_request(project, host)
    assert find_pull_request().number == second.number != created.number


def test_pull_request_from_a_fork(project, connect):
    host, fork_name = connect(project.outsider.token), project.create_fork(project.outsider)
    fork = host.get_repository(fork_name)
    assert (fork.parent_full_name, fork.can_push) == (project.name, True)
    commit = project.create_commit(BRANCH, FILES, fork_name)
    number = create_pull_request(project, host, head_repository=fork_name).number
    project.request_changes(number, project.reviewer, "Add a test")
    project.set_status(commit, "test", "success")

    snapshot = host.get_snapshot(project.name, number)
    assert (snapshot.pull_request.head_repository, snapshot.pull_request.head_commit) == (fork_name, commit)
    assert [(comment.body, comment.has_write_access) for comment in snapshot.comments] == [("Add a test", True)]
    assert [check.name for check in snapshot.checks] == ["test"]
    assert host.find_pull_request(project.name, head_repository=fork_name, head_branch=BRANCH).number == number
    assert host.find_pull_request(project.name, head_repository=project.name, head_branch=BRANCH) is None
    with pytest.raises((BranchProtectionError, ForbiddenError)):
        merge_pull_request(project, host, number, commit)


def test_checks_of_a_head_and_of_a_branch(project, host):
    pull_request = open_pull_request(project, host)
    assert host.get_snapshot(project.name, pull_request.number).checks == ()
    project.set_status(pull_request.base_commit, "test", "failure")
    project.set_status(pull_request.head_commit, "test", "failure", f"{project.url}/build/1", "2 failed")
    project.set_status(pull_request.head_commit, "lint", "pending", "javascript:void(0)")
    for index in range(4):  # More than a page.
        project.set_status(pull_request.head_commit, f"build {index}", "success")

    checks = {check.name: check for check in host.get_snapshot(project.name, pull_request.number).checks}
    failure = checks["test"]
    assert sorted(check.status for check in checks.values()) == ["failed", *["passed"] * 4, "pending"]
    assert (failure.url, failure.description, checks["lint"].url) == (f"{project.url}/build/1", "2 failed", "")
    assert set(host.list_checks(project.name, BRANCH)) == set(checks.values())
    assert host.get_log_tail(project.name, failure.id) == ""
    [base_failure] = host.list_checks(project.name, "main")
    assert (base_failure.name, base_failure.status) == ("test", CheckStatus.FAILED)

    project.set_status(pull_request.head_commit, "test", "failure")
    [rerun] = [check for check in host.list_checks(project.name, pull_request.head_commit) if check.name == "test"]
    assert len({failure.id, base_failure.id, rerun.id}) == 3


def test_log_tail_of_a_failed_job(project, host, connect):
    commit = project.fail_job("main", "unit", "First line\n" + "passed\n" * 300 + "\x1b[31mFAILED\x1b[0m test_é\n")
    [check] = poll_until(lambda: [item for item in host.list_checks(project.name, commit) if item.status == "failed"])
    assert check.name == ("unit" if project.kind == "gitlab" else "ci / unit")
    assert check.url.startswith(f"{project.url}/{project.name}/")
    if project.kind == "gitea":  # Only an administrator can find the job's id.
        assert host.get_log_tail(project.name, check.id) == ""
        host = connect(project.owner.token)
    tail = host.get_log_tail(project.name, check.id, max_bytes=200)
    assert tail.endswith("FAILED test_é\n") and "passed" in tail and len(tail.encode()) <= 200


def test_comments_and_replies(project, host, connect):
    pull_request = open_pull_request(project, host)
    number = pull_request.number

    def get_comments(client=host):
        comments = client.get_snapshot(project.name, number).comments
        assert len({comment.id for comment in comments}) == len(comments)
        return {comment.body: comment for comment in comments}

    thread = project.post_line_comment(number, project.reviewer, "app.py", 2, "Rename")
    project.post_line_comment(number, project.outsider, "README.md", 1, "Keep", side="old")
    project.post_comment(number, project.owner, "Why?")
    project.request_changes(number, project.reviewer, "Add a test")
    for index in range(4):  # More than a page.
        project.post_comment(number, project.outsider, f"Spam {index}")
    comments = get_comments()
    rename, keep, question = comments["Rename"], comments["Keep"], comments["Why?"]
    assert len(comments) == 8 and not any(comment.is_bot for comment in comments.values())
    assert (rename.kind, rename.author, rename.commit) == ("line", project.reviewer.login, pull_request.head_commit)
    assert (rename.path, rename.side, rename.start_line, rename.end_line) == ("app.py", "new", 2, 2)
    assert (keep.path, keep.side, keep.start_line, keep.end_line) == ("README.md", "old", 1, 1)
    assert project.kind == "gitlab" or "+two" in rename.diff_hunk
    assert (question.kind, question.path, question.is_resolved) == (CommentKind.GENERAL, None, None)
    assert {body for body, comment in comments.items() if comment.has_write_access} == {"Rename", "Why?", "Add a test"}
    assert get_comments(connect(project.owner.token)) == comments  # An administrator reads permissions differently.

    project.create_commit(BRANCH, {"app.py": "one\n"})  # The commented line no longer exists.
    host.reply_to_thread(project.name, number, rename.thread_id, f"Renamed\n{BODY}")
    host.reply_to_thread(project.name, number, question.thread_id, "Because")
    host.reply_to_thread(project.name, number, comments["Add a test"].thread_id, "Added")
    host.post_comment(project.name, number, BODY)
    later_comments = get_comments()
    reply = later_comments[f"Renamed\n{BODY}"]
    assert later_comments.keys() - comments.keys() == {reply.body, "Because", "Added", BODY}
    assert (reply.thread_id, reply.author, reply.is_resolved) == (rename.thread_id, project.bot.login, False)
    assert later_comments["Rename"] == rename

    project.resolve_thread(number, thread)
    assert {body for body, comment in get_comments().items() if comment.is_resolved} == {"Rename", reply.body}
    assert host.get_snapshot(project.name, number).has_unresolved_threads


def test_reviews_and_branch_protection(project, host):
    pull_request = open_pull_request(project, host)
    number, commit = pull_request.number, pull_request.head_commit

    def get_reviews():
        snapshot = host.get_snapshot(project.name, number)
        reviews = {review.author: (review.state, review.has_write_access) for review in snapshot.reviews}
        assert all(review.commit == (None if project.kind == "gitlab" else commit) for review in snapshot.reviews)
        return reviews, snapshot.has_required_reviews

    assert get_reviews() == ({}, True)
    project.protect_branch("main", required_approvals=1)
    project.request_changes(number, project.reviewer, "Add a test")
    project.post_line_comment(number, project.reviewer, "app.py", 1, "A comment changes no verdict")
    assert get_reviews() == ({project.reviewer.login: (ReviewState.CHANGES_REQUESTED, True)}, False)
    project.approve_pull_request(number, project.reviewer)
    assert get_reviews() == ({project.reviewer.login: (ReviewState.APPROVED, True)}, True)
    project.dismiss_review(number, host.get_snapshot(project.name, number).reviews[0].id)
    project.approve_pull_request(number, project.outsider)
    assert get_reviews() == ({project.outsider.login: (ReviewState.APPROVED, False)}, False)
    with pytest.raises(BranchProtectionError, match="protection rules"):
        merge_pull_request(project, host, number, commit)
    project.approve_pull_request(number, project.reviewer)
    assert merge_pull_request(project, host, number, commit)


def test_merge_requires_the_exact_head_and_is_idempotent(project, host, monkeypatch):
    stale = open_pull_request(project, host)
    number, commit = stale.number, project.create_commit(BRANCH, {"app.py": "unreviewed\n"})
    with pytest.raises(HeadMovedError, match=commit):
        merge_pull_request(project, host, number, stale.head_commit)
    poll_until(lambda: host.get_pull_request(project.name, number).has_conflict is False)
    # A push between the client's check and its request: the host must reject it.
    with monkeypatch.context() as patch, pytest.raises(HeadMovedError):
        stale_results, get_pull_request = [stale], host.get_pull_request
        patch.setattr(
            host, "get_pull_request", lambda *key: stale_results.pop() if stale_results else get_pull_request(*key)
        )
        merge_pull_request(project, host, number, stale.head_commit)
    project.disable_strategy("rebase")
    with pytest.raises(RejectedError) as error:
        merge_pull_request(project, host, number, commit, MergeStrategy.REBASE)
    assert type(error.value) is RejectedError

    merge_commit = merge_pull_request(project, host, number, commit, MergeStrategy.SQUASH)
    merged = host.get_snapshot(project.name, number).pull_request
    assert (merged.state, merged.merge_commit, merged.has_conflict) == (PullRequestState.MERGED, merge_commit, None)
    assert merge_pull_request(project, host, number, commit) == merge_commit != commit
    assert host.find_pull_request(project.name, head_repository=project.name, head_branch=BRANCH) == merged


def test_fingerprint_changes_with_the_snapshot_up_to_a_conflict(project, host):
    pull_request = open_pull_request(project, host)
    number, commit, key = pull_request.number, pull_request.head_commit, (project.name, pull_request.number)
    threads = []

    def create_conflict():
        project.create_commit("main", {"app.py": "conflict\n"})
        poll_until(lambda: host.get_pull_request(*key).has_conflict)
        with pytest.raises(MergeConflictError, match="resolve the conflicts"):
            merge_pull_request(project, host, number, commit)

    # Gitea may check for conflicts again when it processes the push.
    poll_until(lambda: host.get_fingerprints([key]) == host.get_fingerprints([key]))
    fingerprints = [host.get_fingerprints([key])[key]]
    for change in (
        lambda: project.set_status(commit, "test", "pending"),
        lambda: project.set_status(commit, "test", "failure"),
        lambda: project.set_status(commit, "test", "failure"),
        lambda: project.post_comment(number, project.reviewer, "Why?"),
        lambda: threads.append(project.post_line_comment(number, project.reviewer, "app.py", 1, "Rename")),
        lambda: project.resolve_thread(number, threads[0]),
        lambda: project.protect_branch("main", required_approvals=1, enable_push=True),
        lambda: project.approve_pull_request(number, project.reviewer),
        lambda: host.update_pull_request(*key, title="Fix it", body="New"),
        create_conflict,
        lambda: project.create_commit(BRANCH, {"app.py": "conflict\n"}),
        lambda: project.close_pull_request(number),
    ):
        change()
        fingerprints.append(host.get_fingerprints([key])[key])
        assert fingerprints[-1] not in fingerprints[:-1], f"Change {len(fingerprints) - 1} was not detected."


def test_webhooks_are_verified_and_name_their_subject(project, host):
    pull_request, deliveries = open_pull_request(project, host), []

    def wait_for_hint(**fields):
        hint = WebhookHint(repository=project.name, **fields)
        poll_until(lambda: hint in [host.parse_webhook(item.headers, item.body, "secret") for item in deliveries])

    with LoopbackServer(lambda request: deliveries.append(request) or Response(204)) as receiver:
        project.create_webhook(receiver.url, "secret")
        project.set_status(pull_request.head_commit, "test", "failure")
        wait_for_hint(commit=pull_request.head_commit)
        project.post_comment(pull_request.number, project.reviewer, "Why?")
        wait_for_hint(number=pull_request.number)
        project.create_commit("main", {"other.py": "\n"})
        wait_for_hint()

    headers, body = deliveries[0].headers, deliveries[0].body
    invalid_arguments = [(headers, body, "other"), (headers, body, ""), ({}, body, "secret"), ({}, body, "")]
    if project.kind != "gitlab":  # It sends the secret itself, which does not cover the body.
        invalid_arguments.append((headers, body + b" ", "secret"))
    for arguments in invalid_arguments:
        with pytest.raises(WebhookSignatureError):
            host.parse_webhook(*arguments)
