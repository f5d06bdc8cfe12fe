"""`onnxwright optimize`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from onnxwright.api import Result, optimize
from onnxwright.cli import parameters
from onnxwright.cli.checking import CHECK_FAILED, check_outputs, inputs_option, threads_option, tolerance_option
from onnxwright.cli.parameters import FILE
from onnxwright.cli.summary import echo_summary, echo_trials, measurements, summarize
from onnxwright.cli.terminal import keep_until_exit, progress
from onnxwright.errors import SaveError, UsageError
from onnxwright.serde import collection_paused, stored_size
from onnxwright.serde.transaction import Transaction, is_same_file

if TYPE_CHECKING:
    from onnxwright.verify.timing import Timing
    from onnxwright.verify.verdict import Verdict


@click.command(short_help="Optimize a model, file to file, or a folder of them.")
@click.argument("source", metavar="IN", type=FILE)
@click.argument("destination", metavar="OUT", type=FILE)
@parameters.options()
@click.option("--check", is_flag=True, help="Compare with the source in onnxruntime, and write OUT only if they agree.")
@inputs_option
@tolerance_option
@click.option("--bench", is_flag=True, help="Time the source and the result side by side.")
@click.option("--tune", is_flag=True, help="Leave out the optional rewrites that lose on this machine.")
@threads_option
@click.option("--log", type=FILE, metavar="FILE", help="Write each change, for replay, explain and bisect.")
@click.option("--report", type=FILE, metavar="FILE.html", help="Write a page that shows each change.")
@click.option("--external-data/--one-file", default=None, help="Where the weights go. By default, as in the source.")
@parameters.json_option
def command(
    source: Path,
    destination: Path,
    check: bool,
    inputs: tuple[Path, ...],
    tolerance: float | None,
    bench: bool,
    tune: bool,
    threads: int,
    log: Path | None,
    report: Path | None,
    external_data: bool | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Read the model IN, and write a smaller and faster one to OUT, which may be the same file.

    Inputs and outputs keep their names and types, and the result needs no newer runtime than the source. Options that
    take a name can be repeated.

    If IN is a folder, each model in it is optimized into the folder OUT, and its other files are copied. --inputs and
    --calibration then also take MODEL=PATH, and --log and --report name folders.
    """
    if inputs and not (check or bench or tune) and not inputs[0].exists():
        raise UsageError(f"--inputs takes a file of arrays; to cut the model at a tensor, use --start-at {inputs[0]}")
    if (inputs and not (check or bench or tune)) or (tolerance is not None and not check):
        raise UsageError("--inputs needs --check, --bench or --tune, and --tolerance needs --check")
    if check or bench or tune:
        from onnxwright.verify.runtime import require_runtime

        require_runtime()
    if source.is_dir():
        from onnxwright.cli.folders import optimize_into

        if bench or tune:
            raise UsageError("--bench and --tune take one model, not a folder")
        options |= {"check": check, "inputs": inputs, "tolerance": tolerance, "external_data": external_data}
        return optimize_into(source, destination, options | {"logs": log, "reports": report}, as_json)
    read = [*inputs, *(options["calibration"] or ()), *click.get_current_context().meta[parameters.PATTERN_FILES]]
    check_outputs({"OUT": destination}, read)
    log_data = Path(f"{log}.data") if log and options["calibration"] else None
    check_outputs(
        {"--log": log, "the data file of --log": log_data, "--report": report},
        [source, destination, Path(f"{destination}.data"), *read],
    )
    if log and is_same_file(source, destination):
        raise UsageError("a log is of use only with its source, which OUT would replace; name another OUT")
    start = perf_counter()
    with progress("Tuning" if tune else "Optimizing") as options["progress"]:
        if tune:
            from onnxwright.api import tuning

            result = tuning.tune(source, inputs=inputs, threads=threads, **options)
        else:
            with collection_paused():
                result = optimize(source, **options)
                keep_until_exit()
    seconds = perf_counter() - start
    with progress("Running"):
        verdict = result.check(inputs, tolerance) if check else None
        failed = verdict is not None and not verdict
        timing = result.bench(inputs, threads) if bench and not failed else None
    findings = [finding for finding in (verdict, timing) if finding is not None]
    size_before = stored_size(source)
    # The log and the report are of most use after a failed check, so they are written then too.
    seconds += _write(result, None if failed else destination, log, report, findings, external_data)
    summary = {} if failed else summarize(result, size_before, stored_size(destination), seconds)
    if as_json:
        click.echo(json.dumps(summary | measurements(result, verdict, timing, tune), indent=2))
    else:
        if summary:
            echo_summary(summary)
        if advice := result.advice:
            click.echo(advice)
        if result.loss:
            click.echo(result.loss)
        if tune:
            echo_trials(result)
        for finding in findings:
            click.echo(finding)
    if failed:
        click.echo(f"{str(destination)!r} was not written", err=True)
        sys.exit(CHECK_FAILED)
    return None


def _write(
    result: Result,
    destination: Path | None,
    log: Path | None,
    report: Path | None,
    findings: list[Verdict | Timing],
    external_data: bool | None,
) -> float:
    """Write the files together, and return the seconds that the model took."""
    start = perf_counter()
    with progress("Saving") as update, Transaction() as files:
        if destination:
            result.save(destination, update, files, external_data)
        seconds = perf_counter() - start
        if log:
            result.save_log(log, files)
        try:
            if report:
                result.save_report(report, findings, files)
        except SaveError:
            raise
        except Exception:  # A fault in making the page must not cost the model.
            files.commit()
            click.echo(f"all but {str(report)!r} was written", err=True)
            raise
    return seconds
