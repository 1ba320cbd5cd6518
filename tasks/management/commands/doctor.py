from typing import Any

from django.core.management import BaseCommand, CommandError

from tasks.diagnostics import Level, run_diagnostics


class Command(BaseCommand):
    help = "Check the installation, each agent and each profile. It downloads nothing, and exits 1 if it finds a fault."
    requires_system_checks: list[str] = []

    def handle(self, **_: Any) -> None:
        styles = {Level.OK: self.style.SUCCESS, Level.NOTE: self.style.WARNING, Level.FAULT: self.style.ERROR}
        fault_count = 0
        for finding in run_diagnostics():
            fault_count += finding.level == Level.FAULT
            line = " ".join(f"{finding.subject}: {finding.text}".split())
            self.stdout.write(f"{styles[finding.level](f'{finding.level:5}')}  {line}")
        if fault_count:
            raise CommandError(f"Fix the {'fault' if fault_count == 1 else f'{fault_count} faults'} above.")
