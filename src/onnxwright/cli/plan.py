"""`onnxwright plan`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from onnxwright.cli import parameters
from onnxwright.cli.parameters import FILE
from onnxwright.cli.terminal import echo_table
from onnxwright.plan import ExecutionNode, Peak, apply_all_fusions, build_plan
from onnxwright.serde import printable
from onnxwright.units import file_size


@click.command(short_help="Print the execution order, the fusions and the peak memory.")
@click.argument("path", metavar="MODEL", type=FILE)
@parameters.options("dims", "shapes")
@click.option("--fuse/--no-fuse", default=True, help="Apply the fusions (the default), or leave the nodes as they are.")
@parameters.json_option
def command(path: Path, dims: dict[str, int], shapes: dict[str, tuple[int, ...]], fuse: bool, as_json: bool) -> None:
    """Print the order in which the nodes of MODEL run, and how often each fusion applies.

    Where the sizes of all inputs are known, from the file or from --dim and --shape, also print the peak memory of the
    activations, as their symbolic shapes predict it.
    """
    plan = build_plan(path)
    is_static = all(isinstance(size, int) for info in plan.inputs for size in info.shape or ())
    unfused = plan.peak_memory(dims, shapes) if dims or shapes or is_static else None
    counts = apply_all_fusions(plan) if fuse else {}
    peak = unfused and plan.peak_memory(dims, shapes)
    if as_json:
        order = [
            {"op_type": node.op_type, "name": node.name, "inputs": node.input_names, "outputs": node.output_names}
            for node in plan.execution_order
        ]
        peaks = {"peak": peak and peak._asdict(), "unfused_peak": unfused and unfused._asdict()}
        click.echo(json.dumps({"execution_order": order, "fusions": counts, **peaks}))
        return
    for step, node in enumerate(plan.execution_order):
        click.echo(printable(f"{step}: {_call(node)}"))
    if fuse:
        click.echo()
        echo_table(("fusion", "count"), list(counts.items()))
    click.echo()
    if peak and unfused:
        click.echo(printable(_summary(peak, unfused if any(counts.values()) else None)))
    else:
        click.echo("Give the inputs' sizes with --dim or --shape to see the peak activation memory.")


def _call(node: ExecutionNode) -> str:
    parts = f"[{' '.join(node.parts)}]" if node.parts else ""
    return f"{node.op_type}{parts}({', '.join(node.input_names)}) -> {', '.join(node.output_names)}"


def _summary(peak: Peak, unfused: Peak | None) -> str:
    text = f"peak activation memory: {'at least ' * bool(peak.unknown)}{file_size(peak.bytes)}"
    if peak.tensor:
        text += f", at {peak.tensor}"
    if unfused:
        text += f"; {file_size(unfused.bytes)} without fusions"
    if peak.unknown:
        text += f"; {len(peak.unknown):,} tensors of unknown size are left out, the first being {peak.unknown[0]}"
    return text
