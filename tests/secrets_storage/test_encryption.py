import subprocess
from pathlib import Path

import pytest
from django.core import serializers
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from kandev.core.db.encrypted_field import UnreadableSecretError, register_stored_secrets
from kandev.settings.encryption_keys import load_encryption_keys
from tasks import lifecycle
from tests.api.client import Api
from tests.factories import WORK, ProfileFactory, TaskFactory, build_user_actor, create_workflow
from tests.support.fake_runner import claim_next_turn, claim_run, get_wait_reason
from workflows.models import AgentProfile

VARIABLES = {"API_KEY": "sk-plain-é-value", "EMPTY": "", "DEBUG": "1"}


@pytest.fixture
def api(run_commit_hooks):
    return Api.for_member(create_workflow({}).workspace, is_staff=True)


def read_stored_variables():
    with connection.cursor() as cursor:
        cursor.execute("SELECT env_vars FROM workflows_agentprofile")
        return str(cursor.fetchall())


def test_values_are_encrypted_in_the_database_and_in_a_dump_that_loads_again(db):
    profile = ProfileFactory(env_vars=VARIABLES)
    dump = serializers.serialize("json", [profile])
    assert "sk-plain" not in read_stored_variables() + dump
    next(serializers.deserialize("json", dump)).save()
    assert AgentProfile.objects.get().env_vars == VARIABLES


def test_rest_changes_some_variables_and_a_round_trip_keeps_all(api):
    path = f"/agent-profiles/{ProfileFactory(env_vars=VARIABLES).id}"
    response = api("GET", path)
    api.assert_error(400, "PATCH", path, response)
    api("PATCH", path, {name: response[name] for name in ("name", "command", "model", "config_options")})
    response = api("PATCH", path, {"env_var_changes": {"NEW": "added", "DEBUG": None}})
    assert response["env_var_names"] == ["API_KEY", "EMPTY", "NEW"]
    api.assert_error(400, "PATCH", path, {"env_var_changes": {f"V{index}": "" for index in range(200)}})
    assert AgentProfile.objects.get(id=response["id"]).env_vars == {
        "API_KEY": VARIABLES["API_KEY"],
        "EMPTY": "",
        "NEW": "added",
    }


def test_hosts_derive_one_key_which_survives_a_changed_secret_key(tmp_path):
    first_host, second_host, third_host = directories = [tmp_path / name for name in "abc"]
    for directory in directories:
        directory.mkdir()
    [key] = load_encryption_keys(first_host, "shared", "")
    assert load_encryption_keys(second_host, "shared", "") == (key,)
    assert load_encryption_keys(first_host, "changed", "")[0] == key
    assert load_encryption_keys(first_host, "changed", "new, old")[:3] == ("new", "old", key)
    assert (first_host / "encryption-key").stat().st_mode & 0o777 == 0o600
    assert load_encryption_keys(third_host, "shared", "own")[0] == "own"
    assert not list(third_host.iterdir())


def test_saving_after_a_rotation_encrypts_with_the_new_key(db, settings):
    ProfileFactory(env_vars=VARIABLES)
    settings.KANDEV_ENCRYPTION_KEYS = ("new", *settings.KANDEV_ENCRYPTION_KEYS)
    AgentProfile.objects.get().save()
    settings.KANDEV_ENCRYPTION_KEYS = ("new",)
    assert AgentProfile.objects.get().env_vars == VARIABLES


def test_wrong_key_is_a_named_wait_and_loses_nothing(run_commit_hooks, settings):
    profile = ProfileFactory(name="Keyed", env_vars={"API_KEY": "sk-plain-value"})
    task = TaskFactory(workflow=create_workflow(WORK), agent_profile_id=profile.id)
    original_keys, settings.KANDEV_ENCRYPTION_KEYS = settings.KANDEV_ENCRYPTION_KEYS, ("wrong",)
    assert claim_run() is None
    reason = get_wait_reason(task)
    assert reason.kind == "setup" and "API_KEY cannot be decrypted" in reason.detail
    assert register_stored_secrets() == ['API_KEY of the agent profile "Keyed"']
    profile = AgentProfile.objects.get(id=profile.id)
    with pytest.raises(UnreadableSecretError):
        _ = profile.env_vars
    profile.save()
    settings.KANDEV_ENCRYPTION_KEYS = original_keys
    lifecycle.start_task(task, build_user_actor())
    assert claim_next_turn(task).claim.profile.env_vars == {"API_KEY": "sk-plain-value"}


def test_values_of_a_lost_key_can_be_listed_and_entered_again(api, admin_client, settings):
    rest_profile, admin_profile = (ProfileFactory(env_vars={"A": "old", "B": "old"}) for _ in range(2))
    settings.KANDEV_ENCRYPTION_KEYS = ("replacement",)
    path, url = f"/agent-profiles/{rest_profile.id}", f"/admin/workflows/agentprofile/{admin_profile.id}/change/"
    assert api("GET", path)["env_var_names"] == ["A", "B"]
    assert "B cannot be decrypted" in api.assert_error(409, "PATCH", path, {"env_var_changes": {"A": "new"}})["error"]
    api("PATCH", path, {"env_var_changes": {"A": "new", "B": None}})
    assert admin_client.get(url).status_code == 200
    form = {"name": "Own", "command": "agent", "set_variables": "A=new"}
    assert "B cannot be decrypted" in admin_client.post(url, form).text
    assert admin_client.post(url, {**form, "remove_variables": ["B"]}).status_code == 302
    for profile in (rest_profile, admin_profile):
        assert AgentProfile.objects.get(id=profile.id).env_vars == {"A": "new"}


@pytest.mark.slow
def test_migration_encrypts_existing_rows_and_leaves_no_plaintext_in_the_files(transactional_db):
    old_target = ("workflows", "0005_decode_large_floats")
    call_command("migrate", *old_target, verbosity=0)
    try:
        profiles = (
            MigrationLoader(connection).project_state(old_target).apps.get_model("workflows.AgentProfile").objects
        )
        profiles.create(name="Old", agent_id="claude", env_vars=VARIABLES)
        profiles.create(name="Deleted", env_vars={"KEY": "sk-plain-deleted" * 1000}).delete()
    finally:
        call_command("migrate", verbosity=0)
    assert AgentProfile.objects.get().env_vars == VARIABLES
    assert "sk-plain" not in read_stored_variables()
    if connection.vendor == "sqlite":
        database_path = Path(connection.settings_dict["NAME"])
        # In another process, because closing a descriptor of the file would release this process's locks on it.
        assert (
            subprocess.run(["grep", "sk-plain", *database_path.parent.glob(f"{database_path.name}*")]).returncode == 1
        )
