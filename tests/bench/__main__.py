"""Measure this checkout: on SQLite, or with DATABASE_URL on PostgreSQL. Each workload gets a new server."""

import argparse
import os
from tempfile import TemporaryDirectory

import django

# Lazy, because these modules import tests.factories, which requires django.setup().
lazy from tests.bench import diff_workloads, latency_workloads, scale_workloads, targets


def run_workload(server_class, workload):
    with (
        TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as directory,
        server_class(directory) as server,
    ):
        return dict(workload(server))


def parse_options(workload_names):
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", choices=workload_names, help=" ".join(workload_names)
    )
    parser.add_argument(
        "--original", action="store_true", help="also measure the original (Linux x64, npm, root, SQLite)"
    )
    return parser.parse_args()


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    workloads = latency_workloads.WORKLOADS | scale_workloads.WORKLOADS | diff_workloads.WORKLOADS
    options = parse_options(list(workloads))
    if options.original:
        targets.isolate_network()
    for name in options.workloads or workloads:
        results, original_results = run_workload(targets.ProjectServer, workloads[name]), {}
        if options.original and name in latency_workloads.WORKLOADS:
            original_results = run_workload(targets.OriginalServer, workloads[name])
        for label, value in results.items():
            line = f"{label:62}{value:10.2f}"
            if original_results:
                line += f"  original {original_results[label]:9.2f}  {original_results[label] / value:5.2f}x"
            print(line, flush=True)


if __name__ == "__main__":
    main()
