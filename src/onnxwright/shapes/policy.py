"""What a saved model declares of its shapes. This is the whole policy.

A runtime takes each declaration for a fact: it folds `Shape` nodes by the numbers, and shares buffers between tensors
whose sizes have the same names. A file's declarations are often stale, and a simpler graph carries them further.

1. The model's inputs stay as they are declared.
2. A rank or a number that inference disproves is corrected. A number that it cannot prove is opened, unless it is on an
   output of the model that no node reads and that is no view of a view, or only the file can know it
   (`Exposure.rests_on_file`).
3. Names stay. Once an option has fixed input sizes, the model's outputs declare each number that is known, and nothing
   mentions a name that the inputs have lost.
4. Every other tensor gets a new note with its type, its rank and its fixed sizes, and no names. A size of 0 stays
   open, since a runtime that is told of it may fail to load what it would have run.
5. A name that stands for different sizes must not spread. The notes of the nodes that read such a tensor give each size
   a name of its own, in the form that ONNX's inference uses for sizes that it makes up. So do the notes of tensors that
   it could be mistaken for once it is transposed, since a runtime that moves a transpose derives new notes from it.
6. No size is stated that would lead ONNX's inference to a false one (`Exposure.veiled`). Where fixed inputs do that,
   and a later node relies on the size, the true one is stated against it (`Exposure.corrections`).
7. A branch that is added to a residual stream before a normalization gets names of its own too. A runtime that sees
   equal shapes there may fuse the two into a slower kernel, and the source's shapes were often hidden from it.

Notes for people also give each size its formula, and fill in what the outputs leave blank.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from copy import deepcopy
from functools import cached_property
from itertools import count, zip_longest

from onnx import ValueInfoProto

from onnxwright.dim import Expr
from onnxwright.ir import Declarations, Graph, Model, Type, Value, container_type, tensor_type
from onnxwright.ops.lattice import VARIES
from onnxwright.ops.traits import VIEWS
from onnxwright.serde.types import (
    dimension_names,
    dimensions,
    formula,
    innermost,
    innermost_proto,
    is_statable,
    type_proto,
)
from onnxwright.shapes.declared import default_shape, is_fixed, is_placeholder, repeated_names
from onnxwright.shapes.exposure import Exposure


def declare(model: Model, exposure: Exposure, for_people: bool = False) -> Declarations:
    """The model's types must be current."""
    return _Policy(model, exposure, for_people).declarations()


class _Policy:
    def __init__(self, model: Model, exposure: Exposure, for_people: bool) -> None:
        self._model, self._exposure, self._for_people = model, exposure, for_people
        self._veiled, self._corrections = exposure.veiled(), exposure.corrections()
        self._lost_names = _lost_names(model)
        self._meanings: dict[str, object] = {}
        """The size that each declared name stands for, which is the first that bears it."""
        self._misnamed: list[Value] = []
        self._claimed_sizes: set[Hashable] = set()
        """For each misnamed tensor that a node computes, the sizes that its names claim, in any order."""
        self._made_up: dict[Expr, str] = {}
        self._free_names = (name for number in count() if (name := f"unk__{number}") not in self._meanings)

    def declarations(self) -> Declarations:
        values: dict[Value, ValueInfoProto] = {}
        outputs: dict[Graph, list[ValueInfoProto]] = {}
        inner: list[Value] = []
        for graph in self._model.graph.walk():
            for value in sorted(graph.inputs, key=lambda value: default_shape(value) is not None):
                if value.declared is not None:
                    values[value] = self._revised(value, value.declared) if graph.owner else value.declared
                    self._register_names(value, values[value])
            outputs[graph] = list(map(self._revised, graph.outputs, graph.declared_outputs))
            for value, declared in zip(graph.outputs, outputs[graph]):
                self._register_names(value, declared)
            computed = [value for node in graph.ordered() for value in node.outputs if value and not value.is_output]
            inner += [value for value in computed if value.const is None or self._for_people]
        for value in inner:
            if value.declared and (self._exposure.rests_on_file(value) or self._exposure.kernel_type(value)):
                values[value] = self._revised(value, value.declared)
                self._register_names(value, values[value])

        named_apart = self._readers_of_misnamed(values) | self._lookalikes_of_misnamed(inner)
        notes: dict[tuple[Type, bool], ValueInfoProto] = {}
        for value in inner:
            if value not in values and is_statable(known := self._known(value)):
                if 0 in (known.shape or ()) and not (self._for_people or value in self._corrections):
                    known = tensor_type(known.elem_type, tuple(VARIES if n == 0 else n for n in known.shape or ()))
                key = known, value in named_apart
                if key not in notes:
                    notes[key] = ValueInfoProto(type=type_proto(known, self._own_name if key[1] else self._name))
                values[value] = notes[key]
        for value in () if self._for_people else filter(_joins_residual, inner):
            if value in values and not self._exposure.rests_on_file(value):
                values[value] = ValueInfoProto(type=type_proto(self._known(value), lambda _: next(self._free_names)))
        return Declarations(values, outputs)

    def _known(self, value: Value) -> Type:
        return self._corrections.get(value) or (_without_sizes(value.type) if value in self._veiled else value.type)

    def _revised(self, value: Value, declared: ValueInfoProto) -> ValueInfoProto:
        """Rules 2 and 3."""
        revised, known = deepcopy(declared), innermost(self._known(value))
        proto = innermost_proto(revised.type)
        if not proto.HasField("tensor_type"):
            return declared
        is_result = self._model.graph.exit in value.uses
        is_unread = is_result and not value.uses.keys() - {self._model.graph.exit, self._model.keeper}
        computed = self._exposure.kernel_type(value)
        is_trusted = (is_unread and computed is None and not _is_view_of_view(value)) or self._exposure.rests_on_file(
            value
        )
        takes_numbers = (is_result and bool(self._model.former_declarations)) or value in self._corrections
        fills_blanks = is_result and self._for_people
        inferred = type_proto(known, self._name).tensor_type.shape
        if proto.tensor_type.HasField("shape"):
            is_replaced = len(dimensions(proto)) != len(inferred.dim)
        else:
            is_replaced = takes_numbers or fills_blanks
        if known.shape is not None and is_replaced:
            proto.tensor_type.shape.CopyFrom(inferred)
        # A source may run only because its note gives the true size of a disputed node.
        confirmed = list(enumerate((computed or known).shape or ()))
        for axis, entry in enumerate(dimensions(proto)):
            found = None if known.shape is None else inferred.dim[axis]
            is_number, is_proven = entry.HasField("dim_value"), found is not None and is_fixed(found)
            if self._has_lost_name(entry.dim_param):
                # An operator may feed its subgraph other sizes under the same name, as a beam search does the batch.
                number = None if value.graph.owner else self._lost_names.get(entry.dim_param)
                entry.ClearField("dim_param")
                if not is_proven and is_trusted and number is not None and self._has_unknown_ranks:
                    entry.dim_value = number
                elif found is not None:
                    entry.MergeFrom(found)
            elif found is not None and is_proven and (is_number or takes_numbers):
                entry.dim_value = found.dim_value
            elif is_number and not is_trusted and (axis, entry.dim_value) not in confirmed:
                entry.ClearField("dim_value")
            if fills_blanks and found is not None and not entry.WhichOneof("value"):
                entry.MergeFrom(found)
        return revised

    @cached_property
    def _has_unknown_ranks(self) -> bool:
        """If so, a size may be open for want of a rule, and the file's word counts. Otherwise it depends on data."""
        return any(innermost(value.type).shape is None for value in self._model.values.values())

    def _has_lost_name(self, text: str) -> bool:
        """The text may be a formula, such as `past + seq`."""
        return bool(self._lost_names) and not self._lost_names.keys().isdisjoint([text, *re.findall(r"[\w.]+", text)])

    def _register_names(self, value: Value, declared: ValueInfoProto) -> None:
        axes = list(zip_longest(dimension_names(declared.type), innermost(value.type).shape or ()))
        for name, size in axes:
            meaning = object() if size is None else size
            if name and (self._meanings.setdefault(name, meaning) != meaning or size is VARIES):
                self._misnamed.append(value)
        if value.producer and self._misnamed[-1:] == [value]:
            # The runtime infers the fixed sizes, whatever they are called.
            seen = [size if isinstance(size, int) else self._meanings.get(name, size) for name, size in axes]
            self._claimed_sizes.add(_in_any_order(seen))

    def _readers_of_misnamed(self, declared: dict[Value, ValueInfoProto]) -> set[Value]:
        """Rule 5. A name passes through each value that gets no new note with a shape, and through lists of sizes."""
        carriers, found = list(dict.fromkeys(self._misnamed)), set[Value]()
        for carrier in carriers:
            for reader in carrier.uses:
                if node := reader.graph.owner if reader is reader.graph.exit else reader:
                    reached = (*node.outputs, *[value for body in node.bodies for value in body.inputs])
                    fresh = [value for value in reached if value and value not in found]
                    found.update(fresh)
                    carriers += [
                        value
                        for value in fresh
                        if value in declared or value.is_output or value.type.shape is None or value.type.values
                    ]
        return found

    def _lookalikes_of_misnamed(self, inner: list[Value]) -> set[Value]:
        """Rule 5. The tensors that have, in any order, the sizes that a misnamed one claims."""
        claimed = self._claimed_sizes
        return {value for value in inner if claimed and _in_any_order(value.type.shape or ()) in claimed}

    def _name(self, size: Expr) -> str:
        text = formula(size) if self._for_people else ""
        return text if self._meanings.get(text, size) == size else ""

    def _own_name(self, size: Expr) -> str:
        if size is VARIES:
            return ""
        if size not in self._made_up:
            self._made_up[size] = self._name(size) or next(self._free_names)
        return self._made_up[size]


def _is_view_of_view(value: Value) -> bool:
    """Rule 2. A runtime may merge views in a row into one `Reshape` to the sizes that the last one declares."""
    view = value.producer
    before = view.operand().producer if view and view.op in VIEWS else None
    return before is not None and before.op in VIEWS


def _in_any_order(sizes: Iterable[object]) -> Hashable:
    return frozenset(Counter(sizes).items())


def _joins_residual(value: Value) -> bool:
    """Rule 7."""
    total = next(iter(value.uses)) if len(value.uses) == 1 else None
    if total is None or total.op != "Add" or len(shape := value.type.shape or ()) != 3 or Expr not in map(type, shape):
        return False
    is_normalized = any(reader.op in ("LayerNormalization", "ReduceMean") for reader in total.output.uses)
    return is_normalized and all(operand.type.shape == shape for operand in total.operands)


def _without_sizes(known: Type) -> Type:
    if known.element is not None:
        return container_type(known.kind, _without_sizes(known.element))
    return tensor_type(known.elem_type, (VARIES,) * len(known.shape)) if known.shape else known


def _lost_names(model: Model) -> dict[str, int | None]:
    """The names that options have taken off the inputs, each with its number if it promised one size."""
    numbers: dict[str, set[int | None]] = {}
    for value, former in model.former_declarations:
        for name, entry in zip(dimension_names(former.type), dimensions((value.declared or former).type)):
            is_promise = not is_placeholder(name) and name not in repeated_names(former)
            numbers.setdefault(name, set()).add(entry.dim_value if is_promise and is_fixed(entry) else None)
    present = {name for value in model.graph.inputs if value.declared for name in dimension_names(value.declared.type)}
    lost = numbers.keys() - present - {""}
    return {name: numbers[name].pop() if len(numbers[name]) == 1 else None for name in lost}
