"""The code host and the paths that a remote's URL stands for."""

import pytest
from django.core.exceptions import ValidationError

from tasks.runner.repository_remotes import resolve_repository_remote
from tests.factories import create_checkout, run_git
from workflows.models import CodeHost, Repository
from workflows.remote_urls import parse_remote_url, validate_remote_url

CODE_HOSTS = [
    CodeHost(kind="gitea", url=url, token="a-token")
    for url in ("https://a.invalid", "https://a.invalid/gitea", "https://b.invalid", "http://b.invalid:3000")
]


@pytest.mark.parametrize(
    ("remote_url", "expected"),
    [
        ("https://A.invalid:443/org/name.git/", ("https://a.invalid", "org/name")),
        ("https://a.invalid/gitea/org/name", ("https://a.invalid/gitea", "org/name")),
        ("https://a.invalid/gitea-fans/name", ("https://a.invalid", "gitea-fans/name")),
        ("http://user@b.invalid:3000/org/name.git", ("http://b.invalid:3000", "org/name")),
        ("git@b.invalid:group/subgroup/name.git", ("https://b.invalid", "group/subgroup/name")),
        ("ssh://git@ssh.b.invalid:443/org/name.git", ("https://b.invalid", "org/name")),
        ("https://b.invalid:8443/org/name", None),
        ("https://b.invalid.other.invalid/org/name", None),
        ("https://b.invalid@other.invalid/org/name", None),
        ("/srv/b.invalid:org/name.git", None),
    ],
)
def test_code_host_and_path_are_inferred_from_the_url(remote_url, expected):
    code_host = CodeHost.find_serving_host(CODE_HOSTS, remote_url)
    actual = code_host and (code_host.url, parse_remote_url(remote_url).get_repository_path(code_host.parsed_url))
    assert actual == expected


@pytest.mark.parametrize(
    "remote_url",
    [
        "origin",
        "--upload-pack=x:y",
        "ext::true",
        "https://a.invalid",
        "https://secret@a.invalid/b",
        "ssh://a:secret@b/c",
    ],
)
def test_url_that_is_invalid_or_has_credentials_is_rejected_without_being_quoted(remote_url):
    with pytest.raises(ValidationError) as caught:
        validate_remote_url(remote_url)
    assert "secret" not in str(caught.value)


def test_checkout_has_a_base_path_and_a_push_path(tmp_path):
    path = create_checkout(tmp_path / "checkout")
    run_git(path, "remote", "add", "origin", "work:org/name.git")
    run_git(path, "remote", "add", "fork", "work:me/name.git")
    repository = Repository(local_path=str(path), push_remote="fork")
    assert resolve_repository_remote(repository, CODE_HOSTS).connection is None

    repository.code_host_id = CODE_HOSTS[2].id
    remote = resolve_repository_remote(repository, CODE_HOSTS[2:3])

    assert (remote.connection.url, remote.base_path, remote.push_path) == ("https://b.invalid", "org/name", "me/name")
    assert remote.connection.token == "a-token" and "a-token" not in repr(remote)
