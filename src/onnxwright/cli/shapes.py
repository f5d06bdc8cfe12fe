"""`onnxwright shapes`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from onnxwright.build import GraphBuilder
from onnxwright.cli import parameters
from onnxwright.cli.parameters import FILE
from onnxwright.cli.terminal import echo_table
from onnxwright.ir import Type, type_name
from onnxwright.shapes import fix_inputs


@click.command(short_help="Print each tensor's type and symbolic shape.")
@click.argument("path", metavar="MODEL", type=FILE)
@parameters.options("dims", "shapes", "assume")
@click.option("-o", "--output", type=FILE, help="Write the model, with these shapes as notes, to this file.")
@parameters.json_option
def command(
    path: Path,
    dims: dict[str, int],
    shapes: dict[str, tuple[int, ...]],
    assume: tuple[str, ...],
    output: Path | None,
    as_json: bool,
) -> None:
    """Infer the type and shape of each tensor of MODEL, in terms of its input dimensions. No weight is read."""
    builder = GraphBuilder(path)
    if patch := fix_inputs(builder.model, dims, shapes, assume):
        builder.commit(patch)
    builder.refresh_shapes()
    if output:
        builder.notes_for_people = True
        builder.save(output)
    builder.inference.settle_disputes()
    computed = [value for node in builder.graph.all_nodes() for value in node.outputs if value]
    types = {value.name: value.type for value in (*builder.graph.inputs, *computed)}
    if as_json:
        described = {name: {"type": _name(known), "shape": known.shape} for name, known in types.items()}
        click.echo(json.dumps(described, default=str))
    else:
        echo_table(("tensor", "type", "shape"), [(name, _name(t), _shape(t)) for name, t in types.items()], left=3)


def _name(known: Type) -> str:
    if known.element is not None:
        return f"{known.kind}({_name(known.element)})"
    return type_name(known.elem_type) if known.elem_type else "?"


def _shape(known: Type) -> str:
    return "?" if known.shape is None else f"[{', '.join(map(str, known.shape))}]"
