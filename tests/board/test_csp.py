import pytest

STRICT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


@pytest.mark.parametrize("url", ["/", "/inbox", "/login", "/no-such-page", "/inbox?from=x"])
def test_pages_and_error_pages_have_the_strict_policy(client, url):
    assert client.get(url)["Content-Security-Policy"] == STRICT_POLICY


@pytest.mark.parametrize("url", ["/admin/", "/admin/tasks/task/", "/admin/auth/user/add/", "/api/v1/docs"])
def test_admin_and_api_docs_are_exempt(admin_client, url):
    response = admin_client.get(url)
    assert response.status_code == 200 and "Content-Security-Policy" not in response
