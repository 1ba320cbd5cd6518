"""The default configuration is secure."""

import re
import stat
import subprocess
import sys

import psutil
import pytest
from django.core.cache import cache

from kandev.auth import rate_limit, views
from tests.factories import DONE, WORK, UserFactory
from tests.runner.helpers import create_profile, wait_for_agent_message
from tests.support.server import MANAGE_PY, find_free_port


@pytest.mark.slow
@pytest.mark.database_independent
def test_check_deploy_is_clean_behind_tls(tmp_path):
    environment = {"KANDEV_DATA_DIR": str(tmp_path), "KANDEV_URL": "https://kandev.example"}
    command = [sys.executable, MANAGE_PY, "check", "--deploy", "--fail-level", "WARNING"]
    assert "no issues" in subprocess.check_output(command, env=environment, text=True)


@pytest.mark.database_independent
def test_a_public_url_without_a_scheme_is_rejected_at_startup(tmp_path):
    environment = {"KANDEV_DATA_DIR": str(tmp_path), "KANDEV_URL": "kandev.example"}
    result = subprocess.run([sys.executable, MANAGE_PY, "serve"], env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("KANDEV_URL must be like https://")


def test_the_data_directory_and_the_secret_key_are_private(shared_server):
    assert stat.S_IMODE(shared_server.data_directory.stat().st_mode) == 0o700
    assert stat.S_IMODE((shared_server.data_directory / "secret-key").stat().st_mode) == 0o600


def test_serve_listens_on_loopback_and_requires_kandev_url_for_other_hosts(shared_server):
    server = shared_server
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    command = server.build_forked_command("serve", "--host", "0.0.0.0", "--port", str(find_free_port()))
    assert "set KANDEV_URL" in subprocess.run(command, env=server.environment, capture_output=True, text=True).stderr


@pytest.mark.parametrize("path", ["/", "/login", "/admin/", "/health", "/api/v1/workspaces", "/api/v1/events", "/mcp"])
def test_a_foreign_host_header_is_rejected(shared_server, path):
    assert shared_server.request("GET", path, headers={"Host": "rebound.example"})[0] in (400, 421)


def test_a_form_without_its_csrf_token_or_from_another_origin_is_rejected(shared_server):
    form_headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": f"kandev_csrf={'a' * 32}"}
    valid_body = f"csrfmiddlewaretoken={'a' * 32}&username=x&password=x".encode()
    assert shared_server.request("POST", "/login", valid_body, form_headers)[0] == 200
    assert shared_server.request("POST", "/login", b"username=x&password=x", form_headers)[0] == 403
    assert (
        shared_server.request("POST", "/login", valid_body, {**form_headers, "Origin": "https://other.example"})[0]
        == 403
    )


@pytest.mark.parametrize("path", ["/login", "/api/v1/tasks", "/mcp"])
def test_an_oversized_body_is_rejected_before_it_is_read(shared_server, path):
    assert shared_server.request("POST", path, headers={"Content-Length": str(2**40)})[0] == 413


@pytest.mark.slow
@pytest.mark.database_independent
def test_large_requests_do_not_accumulate_in_memory(server):
    form_headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": f"kandev_csrf={'a' * 32}"}
    process, rss_increases = psutil.Process(server.process.pid), []
    initial_rss = process.memory_info().rss
    for path in ["/api/v1/tasks"] * 120 + ["/login"] * 120:
        assert server.request("POST", path, b"a=" + b"x" * 4_000_000, form_headers)[0] in (400, 403)
        rss_increases.append(process.memory_info().rss - initial_rss)
    assert max(rss_increases) < 300 * 2**20  # Of 960 MB that were sent.


def test_no_secret_appears_in_logs_command_lines_exports_or_responses(shared_server):
    server = shared_server
    profile_id = create_profile(server, env_vars={"API_KEY": "profile-secret"})
    workflow = server.create_workflow({**WORK, "agent_profile_id": profile_id}, DONE)
    task = server.create_task(workflow, ["if", 'test -n "$API_KEY"', [["say", "have it"]], []], ["wait", "never"])
    wait_for_agent_message(server, task, "have it")
    paths = (
        "/agent-profiles",
        f"/workflows/{workflow['id']}/export",
        f"/tasks/{task}/sessions",
        f"/tasks/{task}/runs",
    )
    descendants = psutil.Process(server.process.pid).children(recursive=True)
    arguments = [process.cmdline() for process in descendants if process.environ().get("KANDEV_TASK_ID") == task]
    exposed_text = str([server.read_log(), arguments, *(server.call_api("GET", path) for path in paths)])
    server.call_api("POST", f"/tasks/{task}/stop")
    assert arguments
    assert not re.search(f"profile-secret|kd[su]_|{(server.data_directory / 'secret-key').read_text()}", exposed_text)


def test_a_sign_in_link_works_once(db, client):
    link = views.build_sign_in_link("", UserFactory())
    client.get(link[:-1])
    assert "_auth_user_id" not in client.session
    client.get(link)
    assert "_auth_user_id" in client.session
    client.logout()
    client.get(link)
    assert "_auth_user_id" not in client.session


def test_failed_sign_ins_are_limited_by_username_and_admin_login_redirects(db, client):
    user = UserFactory()
    user.set_password("right")
    user.save()
    cache.clear()
    for index in range(rate_limit.MAX_FAILURES_PER_USERNAME):
        invalid_credentials = {"username": f" {user.username}", "password": "wrong"}
        assert client.post("/login", invalid_credentials, REMOTE_ADDR=f"127.0.0.{index + 2}").status_code == 200
    valid_credentials = {"username": user.username, "password": "right"}
    assert client.post("/login", valid_credentials).status_code == 429
    assert client.post("/admin/login/", valid_credentials).url == "/login"
    cache.clear()
    assert client.post("/login", valid_credentials).status_code == 302
