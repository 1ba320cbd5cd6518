"""What only GitHub or GitLab has."""

import hmac
import json
from urllib.parse import urlencode

import jsonschema
import pytest

from tasks.integrations.code_hosts.base import ForbiddenError, RateLimitedError, UnavailableError, WebhookHint
from tasks.integrations.code_hosts.github import GitHubHost, get_api_url
from tasks.integrations.code_hosts.gitlab import GitLabHost
from tests.code_hosts.github_graphql_mock import TypedError, count_points, parse_query
from tests.code_hosts.loopback import Request
from tests.code_hosts.mock_project import MockRepository
from tests.code_hosts.openapi import load_description

GITHUB_HOURLY_POINTS = 5000
GITLAB_REQUESTS_PER_MINUTE = 2000
on_github = pytest.mark.parametrize("project", ["github"], indirect=True)
on_gitlab = pytest.mark.parametrize("project", ["gitlab"], indirect=True)
on_both = pytest.mark.parametrize("project", ["github", "gitlab"], indirect=True)


def add_pull_request(project, branch="feature"):
    project.create_commit(branch, {"app.py": "one\ntwo\nthree\n"})
    return project.add_pull_request(project.bot, project.repository, branch)


@on_github
def test_200_pull_requests_use_under_a_tenth_of_the_hourly_limit(project, host):
    names = [f"acme/service{index}" for index in range(20)]
    project.repositories += [MockRepository(index, name, [], {}) for index, name in enumerate(names, 2)]
    keys = [(names[index % 20], add_pull_request(project, f"branch{index}").number) for index in range(200)]
    fingerprints = host.get_fingerprints(keys)
    poll_points, project.graphql_points = project.graphql_points, 0
    project.set_status(project.pull_requests[200].head_commit, "test", "failure")
    host.get_snapshot(*keys[-1])
    # One poll and one snapshot a minute.
    assert (poll_points + project.graphql_points) * 60 <= GITHUB_HOURLY_POINTS / 10
    assert {request.path for request in project.server.requests} == {"/api/graphql"}
    project.create_commit("main", {"other.py": ""})  # A moved base needs no snapshots.
    assert [key for key, value in host.get_fingerprints(keys).items() if value != fingerprints[key]] == keys[-1:]


@on_gitlab
def test_unchanged_merge_requests_are_polled_with_conditional_requests(project, host):
    keys = [(project.name, add_pull_request(project, f"branch{index}").number) for index in range(10)]
    fingerprints = host.get_fingerprints(keys)
    project.statuses.clear()
    assert host.get_fingerprints(keys) == fingerprints
    assert set(project.statuses) == {304} and len(project.statuses) * 20 < GITLAB_REQUESTS_PER_MINUTE / 3


@on_both
def test_comment_on_a_new_page_is_found_although_the_first_page_is_unchanged(project, host):
    number = add_pull_request(project).number
    for comment_count in range(1, 7):
        project.post_comment(number, project.reviewer, "Comment")
        assert len(host.get_snapshot(project.name, number).comments) == comment_count


@on_both
def test_long_thread_line_range_and_bot(project, host):
    pull_request = add_pull_request(project)
    thread = project.add_thread(pull_request.number, project.linter, "Unused", "app.py", 3, start_line=1)
    for index in range(5):
        project.add_comment(pull_request, thread, project.reviewer, f"Reply {index}")
    first, *replies = host.get_snapshot(project.name, pull_request.number).comments
    assert (first.is_bot, first.has_write_access, first.start_line, first.end_line) == (True, False, 1, 3)
    assert [(reply.body, reply.thread_id) for reply in replies] == [(f"Reply {i}", first.thread_id) for i in range(5)]


@on_both
def test_conflict_is_unknown_and_merge_is_retryable_while_the_host_checks(project, host):
    pull_request = add_pull_request(project)
    pull_request.is_checking = True
    assert host.get_pull_request(project.name, 1).has_conflict is None
    with pytest.raises(UnavailableError):
        host.merge_pull_request(project.name, 1, head_commit=pull_request.head_commit, strategy="merge")


@on_both
def test_each_change_request_has_its_own_id(project, host):
    number, review_ids = add_pull_request(project).number, set()
    for body in ("First", "Second"):
        project.request_changes(number, project.reviewer, body)
        review_ids |= {review.id for review in host.get_snapshot(project.name, number).reviews}
    assert len(review_ids) == 2


@pytest.mark.parametrize(
    ("project", "fields", "expected_status"),
    [
        ("github", {"conclusion": "TIMED_OUT"}, "failed"),
        ("github", {"conclusion": "NEUTRAL"}, "skipped"),
        ("github", {"conclusion": "ACTION_REQUIRED"}, "pending"),
        ("github", {"status": "QUEUED"}, "pending"),
        ("gitlab", {"status": "canceled"}, "failed"),
        ("gitlab", {"status": "failed", "allow_failure": True}, "skipped"),
        ("gitlab", {"status": "manual", "allow_failure": True}, "skipped"),
        ("gitlab", {"status": "manual"}, "pending"),
    ],
    indirect=["project"],
)
def test_rerun_of_a_job_replaces_it(project, host, fields, expected_status):
    commit = project.fail_job("feature", "unit", "Failed")
    project.add_check(commit, "unit", "success", log="", **fields)
    assert [check.status for check in host.list_checks(project.name, commit)] == [expected_status]


@on_gitlab
def test_merged_results_pipeline_counts_only_for_the_head_that_it_merges(project, host):
    pull_request = add_pull_request(project)
    merge_commit = project.fail_job("temporary", "unit", "Failed")
    project.commit_parents[merge_commit].append(pull_request.head_commit)
    project.head_pipeline = {"project_id": 1, "sha": merge_commit, "ref": "refs/merge-requests/1/merge"}
    assert [check.name for check in host.get_snapshot(project.name, 1).checks] == ["unit"]
    project.create_commit("feature", {"app.py": "fixed\n"})
    assert host.get_snapshot(project.name, 1).checks == ()


@on_github
def test_fingerprint_covers_threads_and_checks_beyond_one_page(project, host):
    pull_request, key = add_pull_request(project), (project.name, 1)
    for index in range(101):
        project.add_check(pull_request.head_commit, f"job {index}", "pending", log="")
    before = host.get_fingerprints([key])
    project.checks[0].state = "failure"
    assert host.get_fingerprints([key]) != before
    project.checks.clear()
    threads = [project.post_line_comment(1, project.linter, "app.py", 1, "Unused") for _ in range(101)]
    before = host.get_fingerprints([key])
    project.resolve_thread(1, threads[0])
    assert host.get_fingerprints([key]) != before


@on_github
def test_graphql_errors_have_types_and_spare_other_repositories(project, host):
    keys = [("locked/project", 1), (project.name, add_pull_request(project).number)]
    project.repository_errors["locked/project"] = TypedError("FORBIDDEN", "Resource protected by SAML enforcement.")
    assert list(host.get_fingerprints(keys)) == keys[1:]
    with pytest.raises(ForbiddenError, match="SAML"):
        host.get_snapshot(*keys[0])
    project.repository_errors["locked/project"] = TypedError("RATE_LIMITED", "API rate limit exceeded")
    with pytest.raises(RateLimitedError):
        host.get_fingerprints(keys)
    assert host.get_repository(project.name)  # REST has a separate limit.


@on_github
def test_without_write_access_only_owners_and_reviewers_count_as_writers(project, connect):
    number = add_pull_request(project).number
    for account in (project.owner, project.bot, None):
        project.post_comment(number, account, "Comment")
    comments = connect(project.outsider.token).get_snapshot(project.name, number).comments
    assert [(item.author, item.has_write_access) for item in comments] == [
        ("owner", True),
        ("bot", False),
        ("ghost", False),
    ]


@on_github
def test_log_is_downloaded_from_storage_without_the_token(project, host):
    [check] = host.list_checks(project.name, project.fail_job("feature", "unit", f"token={project.bot.token}"))
    assert host.get_log_tail(project.name, check.id) == "token=[token]"
    [request] = project.storage.requests
    assert project.bot.token not in repr(request)


@pytest.mark.parametrize(
    ("name", "payload", "expected_fields"),
    [
        ("pull-request-synchronize", {"pull_request": {"number": 7}}, {"number": 7}),
        ("pull-request-review-thread-resolved", {"pull_request": {"number": 7}}, {"number": 7}),
        ("check-run-completed", {"check_run": {"head_sha": "abc"}}, {"commit": "abc"}),
        ("check-suite-completed", {"check_suite": {"head_sha": "abc"}}, {"commit": "abc"}),
    ],
)
def test_github_webhook_in_its_default_form_encoding(name, payload, expected_fields):
    description = load_description("openapi-webhooks", "api.github.com")
    payload = description.complete_webhook(name, payload | {"repository": {"full_name": "acme/project"}})
    body = urlencode({"payload": json.dumps(payload)}).encode()
    headers = {"X-Hub-Signature-256": f"sha256={hmac.digest(b'secret', body, 'sha256').hex()}"}
    assert GitHubHost.parse_webhook(headers, body, "secret") == WebhookHint(
        repository="acme/project", **expected_fields
    )


def test_gitlab_webhook_of_a_merge_request_and_of_no_project():
    def parse_body(body):
        return GitLabHost.parse_webhook({"X-Gitlab-Token": "secret"}, body, "secret")

    payload = {
        "object_kind": "merge_request",
        "project": {"path_with_namespace": "a/b"},
        "object_attributes": {"iid": 7},
    }
    assert parse_body(json.dumps(payload).encode()) == WebhookHint(repository="a/b", number=7)
    assert {parse_body(body) for body in (b"", b"\xff", b"[]", b'{"project": 1}')} == {None}


def test_github_api_url():
    assert get_api_url("https://github.com") == "https://api.github.com"
    assert get_api_url("https://acme.ghe.com") == "https://api.acme.ghe.com"
    assert get_api_url("https://git.example.com") == "https://git.example.com/api/v3"


def test_github_mock_rejects_what_the_descriptions_do_not_allow():
    description, route = (
        load_description("openapi", "api.github.com"),
        "PUT /repos/{owner}/{repo}/pulls/{pull_number}/merge",
    )
    for body in (b'{"merge_method": "octopus"}', b'{"head": "abc"}'):
        with pytest.raises(jsonschema.ValidationError):
            description.validate_request(route, {}, Request("PUT", "", {}, {}, body))
    with pytest.raises(jsonschema.ValidationError):
        description.complete_response(route, 200, {"sha": 1})
    with pytest.raises(AssertionError):
        parse_query("{ viewer { nickname } }")
    # The example in GitHub's documentation of its rate limits costs 51 points.
    issues = "issues(first: 50) { nodes { labels(first: 60) { nodes { id } } } }"
    assert (
        round(count_points(parse_query(f"{{ viewer {{ repositories(first: 100) {{ nodes {{ {issues} }} }} }} }}")))
        == 51
    )
