"""`manage.py workflow`: import, export, check and simulate workflow files."""

import io
import json
import sys
import textwrap
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from kandev.core.errors import ApplicationError, ValidationFailed
from workflows import builtin, serialization
from workflows.engine.quorum import Verdict
from workflows.engine.triggers import TRIGGER_SPECS
from workflows.history import COMMAND_LINE_AUTHOR
from workflows.management.arguments import get_by_name_or_id, get_workspace
from workflows.serialization import parser
from workflows.serialization.json_schema import build_json_schema
from workflows.simulation import ANY_STEP, Scenario, SimulatedEvent, simulate_workflow

BUILTIN_PREFIX = "builtin:"
EVENT_DESCRIPTIONS: dict[SimulatedEvent, str] = {
    "halt": "the agent ends its turn without signalling",
    "blockers": "the agent signals with blockers",
    "failed_check": "a required check fails",
    "failed_child": "one of two subtasks fails",
    "failed_merge": "the merge into the base branch conflicts",
    "subtasks": "the agent creates subtasks on a step that does not require them",
    **{
        trigger: f"{trigger} fires, because {spec.reason}"
        for trigger, spec in TRIGGER_SPECS.items()
        if spec.is_external
    },
}


class Command(BaseCommand):
    help = "Import, export, check or simulate workflow files."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_parser = parser.add_subparsers(dest="subcommand", required=True).add_parser
        import_parser = add_parser("import", help="Store a file's workflows, in one transaction.")
        import_parser.add_argument(
            "file", help="YAML or JSON; - is standard input, and builtin:NAME a built-in workflow."
        )
        import_parser.add_argument("--dry-run", action="store_true", help="Report, but store nothing.")
        import_parser.add_argument("--update", action="store_true", help="Update a workflow of the same name.")

        export_parser = add_parser("export", help="Print workflows as a file.")
        export_parser.add_argument("names", nargs="*", metavar="WORKFLOW", help="Names or ids; the default is all.")
        export_parser.add_argument("--format", choices=["yaml", "json"], default="yaml")
        for subparser in (import_parser, export_parser):
            subparser.add_argument("--workspace", help="A name or an id; needed if there are several.")

        check_parser = add_parser("check", help="Lint files. Exits 1 on an error. Needs no server or data.")
        check_parser.add_argument("files", nargs="+", metavar="FILE")
        check_parser.add_argument("--strict", action="store_true", help="Exit 1 on a warning too.")

        simulate_parser = add_parser(
            "simulate", help="Simulate a task in a workflow file and print each prompt. Needs no server or data."
        )
        simulate_parser.add_argument("file")
        simulate_parser.add_argument("--workflow", metavar="NAME", help="The default is the file's first.")
        simulate_parser.add_argument("--title", default=Scenario.title)
        simulate_parser.add_argument("--description", default=Scenario.description)
        simulate_parser.add_argument(
            "--checks",
            nargs="*",
            default=Scenario.check_names,
            metavar="NAME",
            help=f'The repository\'s checks, which "*" stands for. The default is {" ".join(Scenario.check_names)}.',
        )
        simulate_parser.add_argument(
            "--decisions",
            action="append",
            nargs="+",
            default=[],
            choices=[verdict.value for verdict in Verdict],
            metavar="DECISION",
            help=f"One round of reviews: for each participant in order, one of {', '.join(Verdict)}. "
            "The others approve. Repeat it for the next round.",
        )
        for outcome, meaning in EVENT_DESCRIPTIONS.items():
            text = f"Once, on STEP or the first applicable step: {meaning}. Can be repeated."
            flag = "--" + outcome.replace("_", "-")
            simulate_parser.add_argument(flag, action="append", nargs="?", const=ANY_STEP, metavar="STEP", help=text)
        for subparser in (check_parser, simulate_parser):
            subparser.add_argument(
                "--saved-prompt",
                action="append",
                default=[],
                metavar="NAME[=TEXT]",
                help="Define the saved prompt @NAME.",
            )
        add_parser("schema", help="Print the JSON Schema of a workflow file.")

    def handle(self, *args: Any, subcommand: str, **options: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # A file is UTF-8, whatever the locale.
        try:
            getattr(self, f"_run_{subcommand}")(**options)
        except ApplicationError as error:
            raise CommandError(error.message) from None

    def _run_import(self, file: str, workspace: str | None, dry_run: bool, update: bool, **_: Any) -> None:
        report = serialization.import_document(
            get_workspace(workspace),
            _read_file(file),
            dry_run=dry_run,
            update=update,
            may_create_profiles=True,
            author=COMMAND_LINE_AUTHOR,
        )
        for name in report.created:
            self.stdout.write(
                f'{"Would create" if dry_run else "Created"} "{name}" in the workspace "{report.workspace_name}".'
            )
        for name in report.updated:
            self.stdout.write(
                f'{"Would update" if dry_run else "Updated"} "{name}" in the workspace "{report.workspace_name}".'
            )
        for name in report.skipped:
            self.stdout.write(f'Skipped "{name}": that name is taken. To update it, pass --update.')
        for change in report.changes:
            self.stdout.write(f"  {change}")
        for warning in report.warnings:
            self.stdout.write(f"warning: {warning}")

    def _run_export(self, names: list[str], workspace: str | None, format: str, **_: Any) -> None:
        workflows = list(get_workspace(workspace).workflows.all())
        selected = [get_by_name_or_id(workflows, name, "workflow") for name in names]
        self.stdout.write(serialization.export_document(selected or workflows, format), ending="")

    def _run_check(self, files: list[str], strict: bool, saved_prompt: list[str], **_: Any) -> None:
        failed_count = 0
        for file in files:
            try:
                messages = [
                    (finding.level, str(finding))
                    for finding in parser.check_document(_read_file(file), _parse_saved_prompts(saved_prompt))
                ]
            except parser.InvalidDocumentError as error:
                messages = [("error", message) for message in error.messages]
            except ApplicationError as error:
                messages = [("error", error.message)]
            for level, text in messages:
                self.stdout.write(f"{file}: {level}: {text}")
            failed_count += any(strict or level == "error" for level, _ in messages)
        if failed_count:
            raise CommandError(f"Files that failed the check: {failed_count} of {len(files)}.")

    def _run_simulate(self, file: str, workflow: str | None, title: str, description: str, **options: Any) -> None:
        document, saved_prompts = parser.parse_document(_read_file(file)), _parse_saved_prompts(options["saved_prompt"])
        drafts = [parser.build_draft(document, source) for source in document.workflows]
        selected = get_by_name_or_id([draft.workflow for draft in drafts], workflow, "workflow") if workflow else None
        draft = next((draft for draft in drafts if selected in (None, draft.workflow)), None)
        if not draft or not draft.steps:
            raise ValidationFailed("The workflow has no steps to simulate.")
        findings = draft.get_findings(saved_prompts)
        if errors := [finding for finding in findings if finding.level == "error"]:
            raise parser.InvalidDocumentError(errors)
        outcomes = [(outcome, step) for outcome in EVENT_DESCRIPTIONS for step in options[outcome] or ()]
        names = [step.name for step in draft.steps]
        if unknown_steps := [step for _, step in outcomes if step not in (ANY_STEP, *names)]:
            raise ValidationFailed(f'No step is named "{unknown_steps[0]}". Choose from: {", ".join(names)}.')
        self.stdout.write(f'Workflow "{draft.workflow.name}"')
        for finding in findings:
            self.stdout.write(f"warning: {finding}")
        scenario = Scenario(
            title=title,
            description=description,
            saved_prompts=saved_prompts,
            check_names=options["checks"],
            outcomes=outcomes,
            participant_names=draft.placeholders.names,
            decisions=[list(map(Verdict, verdicts)) for verdicts in options["decisions"]],
        )
        for line in simulate_workflow(draft.definition, scenario):
            if line.kind == "prompt":
                self.stdout.write("   Prompt:\n" + textwrap.indent(line.text, "   | ", lambda _: True))
            else:
                self.stdout.write({"step": "\n== ", "note": "   "}.get(line.kind, "\n") + line.text)
        for outcome, step in scenario.outcomes:
            self.stdout.write(
                f"warning: --{outcome.replace('_', '-')} {step}".rstrip() + " never applied in this simulation."
            )
        for verdicts in scenario.decisions:
            self.stdout.write(f"warning: --decisions {' '.join(verdicts)} never applied in this simulation.")

    def _run_schema(self, **_: Any) -> None:
        self.stdout.write(json.dumps(build_json_schema(), indent=2))


def _read_file(file: str) -> bytes:
    if file.startswith(BUILTIN_PREFIX):
        return builtin.read_workflow_file(file.removeprefix(BUILTIN_PREFIX))
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            return stream.read(serialization.MAX_BYTES + 1)
    except OSError as error:
        raise ValidationFailed(f"Cannot read {file}: {error.strerror}.") from None


def _parse_saved_prompts(options: list[str]) -> dict[str, str]:
    pairs = (option.removeprefix("@").partition("=") for option in options)
    return {name: text or f"(the saved prompt {name})" for name, _, text in pairs}
