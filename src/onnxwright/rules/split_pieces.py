"""Rules around `Split`. What is done to each piece alike, as to queries, keys and values, is done once before it."""

from __future__ import annotations

from itertools import pairwise

from onnxwright.analysis.neighbours import only_reader, require_not_dequantized
from onnxwright.analysis.parameters import scalar
from onnxwright.analysis.slices import Cut
from onnxwright.dim import product
from onnxwright.errors import Declined
from onnxwright.ops.traits import POSITION_INDEPENDENT, PURE_ELEMENTWISE, VIEWS
from onnxwright.rewrite import Draft, Ints, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import constant_view, require_view, sliced

_MAX_READERS = 16


@pattern("Split(x, ..., axis=axis)")
def split_to_slice(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """A Split of which one piece is read = Slice

    The pieces that nothing reads are no longer copied.
    """
    pieces = [piece for piece in root.outputs if piece]
    read = [index for index, piece in enumerate(pieces) if piece.uses]
    if len(read) != 1 or len(pieces) != len(root.outputs):
        return None
    piece = pieces[read[0]]
    start = sum(other.shape[axis] for other in pieces[: read[0]])
    cut = Cut(start, start + piece.shape[axis])
    require(cut.is_constant and isinstance(x.shape[axis], int), "the sizes are only known at run time")
    return {piece: sliced(op, x, {axis: cut})}


@pattern("Split(x, ..., axis=axis)", stage=Stage.LATE)
def view_before_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """A view of each piece of a Split = a Split of one view"""
    views = [reader for piece in root.outputs if piece and len(piece.uses) == 1 for reader in piece.uses]
    if len(views) < max(len(root.outputs), 2) or any(v.op not in VIEWS or v.graph is not root.graph for v in views):
        return None
    require([view.inputs[0] for view in views] == list(root.outputs) and x.type.values is None, "these are sizes")
    shapes, outer = [view.output.shape for view in views], product(x.shape[:axis])
    for new_axis in reversed(range(len(shapes[0]))):
        head, tail = shapes[0][:new_axis], shapes[0][new_axis + 1 :]
        sizes = [size for shape in shapes for size in shape[new_axis : new_axis + 1] if isinstance(size, int)]
        if product(head) == outer and shapes == [(*head, size, *tail) for size in sizes]:
            pieces = op.Split(
                require_view(op, x, (*head, sum(sizes), *tail)), split=sizes, axis=new_axis, outputs=len(sizes)
            )
            return {view.output: piece for view, piece in zip(views, pieces)}
    raise Declined("the views differ, or mix the split axis with those before it")


@pattern("Gather(x, 0, axis=axis)", stage=Stage.LATE)
def gathers_to_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """x[0], x[1], x[2] = the pieces of one Split, of a view that merges this axis with the next"""
    if len(x.uses) < 2 or x.type.values is not None or root.output.rank != x.rank - 1 or axis == x.rank - 1:
        return None
    count, size = x.shape[axis : axis + 2]
    if not (isinstance(count, int) and isinstance(size, int) and size and count == len(x.uses)):
        return None
    require(count > 2 or (x.producer and x.producer.op in VIEWS), "it would take as many nodes")
    require_not_dequantized(x)
    pieces = {
        scalar(index) % count: node.output
        for node in x.uses
        if node.op == "Gather" and node.graph is root.graph and op.get(node, "axis") == axis
        if (index := node.inputs[1]) and index.const and not index.const.shape
    }
    require(len(pieces) == count, "an index is left out")
    whole = require_view(op, x, (*x.shape[:axis], count * size, *x.shape[axis + 2 :]))
    made = op.Split(whole, split=[size] * count, axis=axis, outputs=count)
    return {piece: made[index] for index, piece in pieces.items()}


def _pieces(split: Node, axis: int) -> tuple[list[Value], list[int]]:
    """The outputs of a `Split` and their sizes along the axis. Declines unless all those sizes are fixed."""
    pieces = [piece for piece in split.outputs if piece]
    sizes = [size for piece in pieces if isinstance(size := piece.shape[axis], int) and size]
    require(len(sizes) == len(split.outputs) > 1, "a piece is omitted, empty or of unknown size")
    return pieces, sizes


def _readers(split: Node, op_type: str) -> list[Node]:
    """The one reader of each piece, if they are all of this operator."""
    nodes = [piece and only_reader(piece) for piece in split.outputs]
    found = [
        node for node, piece in zip(nodes, split.outputs) if node and node.op == op_type and node.inputs[0] is piece
    ]
    return found if len(found) == len(nodes) > 1 else []


def _as_heads(op: Draft, piece: Value | None, axis: int) -> tuple[Value, list[int]] | None:
    """The piece after a `Reshape`, and perhaps a `Transpose`, has cut it into heads, and the order of its axes."""
    node = piece and only_reader(piece)
    if piece is None or node is None:
        return None
    perm = range(piece.rank)
    if node.op == "Transpose":
        perm, piece, node = op.get(node, "perm"), node.output, only_reader(node.output)
    if node is None or node.op != "Reshape" or node.inputs[0] is not piece or node.output.rank != piece.rank + 1:
        return None
    return node.output, [new for old in perm for new in range(old + (old > axis), old + (old >= axis) + 1)]


@pattern("Split(x, ..., axis=axis)", opset=7, stage=Stage.LATE)
def reshape_before_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """Reshape(piece) for each piece of Split(x) = Split(Reshape(x)), where all are cut into heads of one size"""
    heads = [found for piece in root.outputs if (found := _as_heads(op, piece, axis))]
    if len(heads) < len(root.outputs):
        return None
    size = heads[0][0].shape[heads[0][1].index(axis + 1)]
    if not isinstance(size, int) or not size:
        return None
    counts = [width // size for width in _pieces(root, axis)[1]]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    for (value, perm), count in zip(heads, counts):
        shape = (*before, count, size, *after)
        require(value.shape == tuple(shape[source] for source in perm), "the pieces are cut differently")
    whole = constant_view(op, x, (*before, sum(counts), size, *after))
    if whole is None:
        return None
    pieces = op.Split(whole, split=counts, axis=axis, outputs=len(heads))
    return {
        value: piece if perm == sorted(perm) else op.Transpose(piece, perm=perm)
        for (value, perm), piece in zip(heads, pieces)
    }


@pattern("Split(x, ..., axis=axis)", opset=7, stage=Stage.LATE)
def transpose_before_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """Transpose(piece) for each piece of Split(x) = Split(Transpose(x))

    Attention's keys may also have their last two axes swapped. That swap stays after the `Split`, where runtimes merge
    it into the next `MatMul`.
    """
    transposes = _readers(root, "Transpose")
    if not transposes:
        return None
    perms = [op.get(node, "perm") for node in transposes]
    perm = max(perms, key=perms.count)
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    require(perms.count(perm) > 1, "the pieces are transposed differently")
    for node, other in zip(transposes, perms):
        is_free = other == (*perm[:-2], *perm[:-3:-1]) and all(use.op == "MatMul" for use in node.output.uses)
        require(other == perm or is_free, "the pieces are transposed differently")
    pieces = op.rebuild_all(root, op.Transpose(x, perm=perm), *root.inputs[1:], axis=perm.index(axis))
    return {
        node.output: piece if other == perm else op.Transpose(piece, perm=swap)
        for node, other, piece in zip(transposes, perms, pieces)
    }


@pattern("Split(Transpose(packed := Reshape(x, ...), perm=perm), ..., axis=axis)", opset=7, stage=Stage.LATE)
def split_among_heads(
    op: Draft, root: Node, packed: Value, x: Value, perm: Ints, axis: int
) -> dict[Value, Value] | None:
    """Splitting an axis of size 3 and squeezing each piece = splitting an axis of 3 * heads, with no Squeeze"""
    results = [node.output for node in _readers(root, "Squeeze")]
    outer, shape = perm[axis], packed.shape
    if not results or outer + 1 == len(shape) or shape[outer] != len(results):
        return None
    heads, kept = shape[outer + 1], [source for source in perm if source != outer]
    require(all(value.shape == tuple(shape[source] for source in kept) for value in results), "other axes are dropped")
    if not isinstance(heads, int) or not heads:
        return None
    merged = constant_view(op, x, (*shape[:outer], len(results) * heads, *shape[outer + 2 :]))
    if merged is None:
        return None
    whole = op.Transpose(merged, perm=[source - (source > outer) for source in kept])
    pieces = op.Split(whole, split=[heads] * len(results), axis=kept.index(outer + 1), outputs=len(results))
    return dict(zip(results, pieces))


def _is_independent_along(op: Draft, node: Node, axis: int, twins: dict[Value, Value]) -> bool:
    """Whether the node treats all positions along the axis alike, and each one without regard to the others."""
    rank = next(iter(twins)).rank
    if any(value is None or value.type.shape is None or value.rank != rank for value in node.outputs):
        return False
    if node.op in PURE_ELEMENTWISE and node.op in POSITION_INDEPENDENT:
        others = [value for value in node.inputs if value and value not in twins]
        return all(value.rank < rank - axis or value.shape[axis - rank] == 1 for value in others)
    if node.op == "Slice":
        return node.inputs[0] in twins and axis not in (op.get(node, "axes") or [axis])
    data = node.inputs if node.op == "Concat" else node.inputs[:1]
    return node.op in ("Concat", "Gather", "Split") and op.get(node, "axis") != axis and all(v in twins for v in data)


def _twin_nodes(op: Draft, twins: dict[Value, Value], axis: int) -> dict[Node, Node]:
    """Pairs the nodes on one piece with equal nodes on the other, in order. Their outputs are added to `twins`."""
    nodes: dict[Node, Node] = {}
    values = list(twins)
    for value in values:
        for node in value.uses if len(value.uses) <= _MAX_READERS and len(nodes) < _MAX_READERS else ():
            if len(node.inputs) > _MAX_READERS:
                continue
            wanted = (node.op, node.attrs, op.graph, [read and twins.get(read, read) for read in node.inputs])
            twin = next((n for n in twins[value].uses if (n.op, n.attrs, n.graph, n.inputs) == wanted), None)
            if twin and node.graph is op.graph and node not in nodes and _is_independent_along(op, node, axis, twins):
                nodes[node] = twin
                twins.update(zip(filter(None, node.outputs), filter(None, twin.outputs)))
                values += filter(None, node.outputs)
    return nodes


@pattern("Split(x, ..., axis=axis)", opset=7, rounds=True, stage=Stage.LATE)
def compute_before_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """f(a), f(b) for two adjacent pieces of a Split = Split(f(both pieces as one))

    This halves the nodes of the rotary embedding, which treats queries and keys alike.
    """
    for index, (first, second) in enumerate(pairwise(root.outputs)):
        if not first or not second or len(first.uses) != len(second.uses):
            continue
        twins = {first: second}
        nodes = _twin_nodes(op, twins, axis)
        inside = {*nodes, *nodes.values()}
        ends = [pair for pair in twins.items() if not inside.issuperset([*pair[0].uses, *pair[1].uses])]
        # An operand that is computed from a piece would have to exist before the new Split.
        is_apart = all(
            value is None or value in twins or value.producer is None or _can_precede(value.producer, root)
            for node in nodes
            for value in node.inputs
        )
        if len(nodes) < 3 or len(ends) != 1 or ends[0][0] is first or not is_apart:
            continue
        op.same_arithmetic = True
        pieces, sizes = _pieces(root, axis)
        fewer = [*sizes[:index], sizes[index] + sizes[index + 1], *sizes[index + 2 :]]
        parts = list(op.Split(x, split=fewer, axis=axis, outputs=len(fewer))) if len(fewer) > 1 else [x]
        joined = {first: parts.pop(index)}
        for node in nodes:
            results = op.rebuild_all(node, *[value and joined.get(value, value) for value in node.inputs])
            joined.update(zip(filter(None, node.outputs), results))
        halves = op.Split(joined[ends[0][0]], split=sizes[index : index + 2], axis=axis, outputs=2)
        return dict(zip([*ends[0], *pieces[:index], *pieces[index + 2 :]], [*halves, *parts]))
    return None


def _can_precede(node: Node, split: Node) -> bool:
    """Whether the node can run before the split, as far as a short search upstream can tell."""
    pending = [node]
    for node in pending:
        if node is split or len(pending) > 4 * _MAX_READERS:
            return False
        if node.graph is split.graph and node.position > split.position:
            pending += [value.producer for value in node.reads() if value and value.producer]
    return True
