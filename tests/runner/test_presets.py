import pytest
from django.core.management import call_command

from workflows.agent_presets import PRESETS, Preset
from workflows.models import AgentProfile


@pytest.mark.django_db
def test_new_preset_is_a_valid_agent_id_without_a_migration(monkeypatch):
    monkeypatch.setitem(PRESETS, "new", Preset(name="New", package="new-acp", program="new-acp", sign_in="new login"))

    AgentProfile(name="Mine", agent_id="new").full_clean()
    call_command("makemigrations", "workflows", check=True, dry_run=True, verbosity=0)
