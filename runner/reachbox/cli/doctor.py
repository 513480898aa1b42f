"""``reachbox doctor``"""

import json
from dataclasses import asdict

import click

from reachbox.cli import json_option, printable
from reachbox.cli.run_options import backend_option, load_settings
from reachbox.sandbox.backends.choice import NAMES
from reachbox.sandbox.doctor import examine


@click.command("doctor")
@backend_option
@json_option
def command(backend: str | None, as_json: bool) -> int:
    """Prove each limit by hitting it, on each backend, and say how to fix what is missing.

    Exits 0 if a backend is available and every proof on every available one holds.
    """
    settings, reports = load_settings(), []
    for name in [backend] if backend in NAMES else NAMES:
        reports.append(report := examine(name, settings))
        if not as_json:
            click.echo(f"{name}: {printable(f'not available: {report.missing}') if report.missing else 'available'}")
            for finding in report.findings:
                mark = click.style("ok    ", fg="green") if finding.holds else click.style("FAILED", fg="red")
                click.echo(f"  {mark} {finding.limit:<14} {printable(finding.evidence)}")
    if as_json:
        click.echo(json.dumps([asdict(report) for report in reports]))
    findings = [finding for report in reports for finding in report.findings]
    return 0 if findings and all(finding.holds for finding in findings) else 1
