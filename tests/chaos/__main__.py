"""Crash a real server at random under load, then check every guarantee. See docs/guarantees.md."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from contextlib import nullcontext

import django

from tests.support.postgres import PostgresServer

# Lazy, because these modules import tests.factories, which requires django.setup().
lazy from tests.chaos.chaos_server import ChaosServer
lazy from tests.chaos.fault_injector import FaultInjector
lazy from tests.chaos.soak import run_soak

DATABASES = ("sqlite", "postgres")


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--database", choices=DATABASES, help="default: both, in sequence")
    parser.add_argument("--children", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=100, help="of serve; a tenth as many of agents and of PostgreSQL")
    parser.add_argument("--seed", type=int, default=1, help="determines the trees and the order of faults, not timing")
    parser.add_argument("--minutes", type=float, default=60, help="the duration of a soak, or the timeout of a run")
    parser.add_argument("--soak", action="store_true", help="inject no faults; monitor memory, threads and descriptors")
    return parser.parse_args()


def run_fault_injection(server, postgres, options):
    """Print the run's statistics, and return a message for each failure."""
    injector = FaultInjector(
        server,
        postgres,
        child_count=options.children,
        kill_count=options.kills,
        seed=options.seed,
        minutes=options.minutes,
    )
    report = injector.run_workload()
    for label, count in sorted(report.statistics.items()):
        print(f"{count:7} {label}")
    print(", ".join(f"{len(messages)} {violation}" for violation, messages in report.violations.items()))
    failures = [f"{violation}: {message}" for violation, messages in report.violations.items() for message in messages]
    if not injector.is_finished:
        failures.append(f"The run did not finish within --minutes={options.minutes:g}. Increase it.")
    return failures


def run_on_database(database, options):
    """Return whether the run passed. A failed run's directory is kept for inspection."""
    directory, start_time = tempfile.mkdtemp(prefix="kandev-chaos-"), time.monotonic()
    print(f"On {database}, in {directory}")
    with (
        PostgresServer() if database == "postgres" else nullcontext() as postgres,
        ChaosServer(directory, DATABASE_URL=postgres.url if postgres else "") as server,
    ):
        failures = run_soak(server, options.minutes) if options.soak else run_fault_injection(server, postgres, options)
    # asyncio logs "Task exception was never retrieved" for an error that no code handled.
    failures += [f"in the log: {line}" for line in server.read_log().splitlines() if "never retrieved" in line]
    print(*failures[:50], f"{'FAILED' if failures else 'Passed'} in {time.monotonic() - start_time:.0f} s", sep="\n")
    if not failures:
        shutil.rmtree(directory)
    return not failures


def main():
    sys.stdout.reconfigure(line_buffering=True)
    options = parse_options()
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    databases = [options.database] if options.database else DATABASES[:1] if options.soak else DATABASES
    sys.exit(sum(not run_on_database(database, options) for database in databases))


if __name__ == "__main__":
    main()
