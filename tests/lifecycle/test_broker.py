"""Jobs run on commit. The consumer and the reconciler are the fallbacks."""

from datetime import timedelta
from unittest import mock

import pytest
from django.db import OperationalError, transaction
from django.utils import timezone
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.tasks import async_task

from tasks import lifecycle
from tasks.job_queue.broker import get_broker
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tests.factories import QUEUE_RUN, build_user_actor
from tests.lifecycle.helpers import (
    complete_tasks,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_waiting_parent,
    skip_job_execution,
)
from tests.support.fake_runner import claim_next_turn, claim_run, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def run_jobs_after_lease_expiry():
    get_broker().run_expired_jobs(until=timezone.now() + timedelta(seconds=Conf.RETRY + 1))


def create_parent_with_pending_job():
    parent = create_waiting_parent(QUEUE_RUN)
    with skip_job_execution():
        complete_tasks(create_child_task(parent))
    assert (count_wake_events(parent), OrmQ.objects.count()) == (0, 1)
    return parent


def raise_runtime_error():
    raise RuntimeError("This job always fails.")


def test_a_job_is_written_in_the_childs_transaction_and_runs_on_commit():
    parent = create_waiting_parent()
    child = reload_task(create_child_task(parent))
    with transaction.atomic():
        child.state = "COMPLETED"
        child.save()
        assert (OrmQ.objects.count(), count_wake_events(parent)) == (1, 0)
    assert (OrmQ.objects.count(), count_wake_events(parent)) == (0, 1)


def test_a_job_is_scheduled_even_while_a_sibling_is_open():
    first, _ = create_child_tasks(create_waiting_parent(), 2)
    with skip_job_execution():
        complete_tasks(first)
    assert OrmQ.objects.count() == 1


def test_the_consumer_takes_a_job_only_after_its_lease_expires():
    parent = create_parent_with_pending_job()
    get_broker().run_expired_jobs()
    assert count_wake_events(parent) == 0
    run_jobs_after_lease_expiry()
    assert (count_wake_events(parent), OrmQ.objects.count()) == (1, 0)


def test_the_reconciler_and_a_late_consumer_wake_the_parent_once_in_total():
    parent = create_parent_with_pending_job()
    reconcile_tasks()
    claim_next_turn(parent).end()
    run_jobs_after_lease_expiry()
    assert (count_wake_events(parent), claim_run(), OrmQ.objects.count()) == (1, None, 0)


def test_a_job_signed_with_an_old_secret_key_is_dropped_with_a_warning_and_enqueued_again(monkeypatch, caplog):
    parent = create_parent_with_pending_job()
    monkeypatch.setattr(Conf, "SECRET_KEY", "changed")
    run_jobs_after_lease_expiry()
    assert (count_wake_events(parent), OrmQ.objects.count(), caplog.records[-1].levelname) == (0, 0, "WARNING")
    reconcile_tasks()
    assert count_wake_events(parent) == 1


def test_a_job_that_always_fails_is_logged_once_and_blocks_no_other_job(caplog):
    with skip_job_execution():
        async_task(f"{__name__}.raise_runtime_error", broker=get_broker())
    parent = create_waiting_parent()
    with skip_job_execution():
        complete_tasks(create_child_task(parent))
    run_jobs_after_lease_expiry()
    run_jobs_after_lease_expiry()
    assert [record.levelname for record in caplog.records].count("ERROR") == 1
    assert (count_wake_events(parent), OrmQ.objects.count()) == (1, 0)


def test_a_job_that_raises_a_database_error_stays_queued():
    parent = create_parent_with_pending_job()
    with (
        mock.patch("tasks.lifecycle.rules.child_completion.wake_parent_if_due", side_effect=OperationalError),
        pytest.raises(OperationalError),
    ):
        run_jobs_after_lease_expiry()
    run_jobs_after_lease_expiry()
    assert count_wake_events(parent) == 1


def test_a_job_for_a_deleted_parent_does_nothing(caplog):
    lifecycle.delete_task(create_parent_with_pending_job(), build_user_actor(), cascade=True)
    caplog.clear()
    run_jobs_after_lease_expiry()
    assert (OrmQ.objects.count(), caplog.records) == (0, [])
