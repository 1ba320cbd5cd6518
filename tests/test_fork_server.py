"""The fork server saves time only while importing the product reads no setting that differs between servers."""

import json

import pytest

PROGRAM = (
    "import json, sys; from django.conf import settings; from django_q.conf import Conf; "
    "print(json.dumps([sys.orig_argv, str(settings.DATA_DIR), Conf.SECRET_KEY]))"
)


@pytest.mark.parametrize("variables", [{}, {"KANDEV_SECRET_KEY": "another-key", "KANDEV_URL": "http://localhost:1"}])
def test_a_command_is_forked_and_has_the_settings_of_its_own_environment(shared_server, monkeypatch, variables):
    monkeypatch.setattr(shared_server, "environment", shared_server.environment | variables)
    output = shared_server.run_command("shell", "--verbosity", "0", "--command", PROGRAM)
    command_line, data_directory, secret_key = json.loads(output)
    assert "tests.support.fork_server" in command_line, "A module in PRELOADED_MODULES reads a setting when imported."
    assert data_directory == str(shared_server.data_directory)
    assert secret_key == variables.get("KANDEV_SECRET_KEY", (shared_server.data_directory / "secret-key").read_text())
