"""The actor and the kind of a timeline event."""

from tasks.models import EventKind
from tests.factories import WORK
from tests.lifecycle.helpers import build_external_agent_actor, create_child_task, create_task_with_steps
from tests.support.fake_runner import claim_next_turn, list_events
from tests.test_public_surface import assert_matches_snapshot


def get_event_actor(task, kind):
    [event] = list_events(task, kind)
    return event.actor_kind, event.actor_task_id


def test_an_event_records_actor_kind_and_actor_task_id(run_commit_hooks):
    parent = create_task_with_steps(WORK)
    session_child = create_child_task(parent, actor=claim_next_turn().actor)
    external_child = create_child_task(parent, actor=build_external_agent_actor())
    assert get_event_actor(parent, EventKind.CREATED) == ("person", None)
    assert get_event_actor(parent, EventKind.TURN_STARTED) == ("system", None)
    assert get_event_actor(session_child, EventKind.CREATED) == ("agent", parent.id)
    assert get_event_actor(external_child, EventKind.CREATED) == ("agent", None)


def test_the_public_event_kind_values_match_the_snapshot():
    assert_matches_snapshot("event_kinds", sorted(EventKind))
