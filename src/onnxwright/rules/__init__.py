"""Every rewrite, by family. A rule is a pattern or a pass. The order of the lists here is their priority."""

from types import ModuleType

from onnxwright.ops.traits import NORMALIZATIONS
from onnxwright.rewrite import Pattern, Rule
from onnxwright.rules import (
    activations,
    affine,
    arithmetic,
    broadcasts,
    casts,
    comparisons,
    concats,
    control,
    convolutions,
    demand,
    dropout,
    gathers,
    lookup,
    moved_rows,
    normalizations,
    optional_inputs,
    pixel_shuffles,
    products,
    quantized,
    reshaping,
    sequences,
    siblings,
    sizes,
    slices,
    split_pieces,
    tied_weights,
    transposes,
    upsampling,
    views,
)
from onnxwright.rules.attention import few_queries, fusion, grouped_queries, operator, rotary
from onnxwright.rules.cleanup import constants, functions, ir_version, nodes
from onnxwright.rules.layout import choosing, named


def rules_in(*modules: ModuleType) -> list[Rule]:
    """The patterns that the modules define, and an instance of each of their passes, in order."""
    found: list[Rule] = []
    for module in modules:
        for name, member in vars(module).items():
            if isinstance(member, Pattern) and member.function.__module__ == module.__name__:
                found.append(member)
            elif isinstance(member, type) and member.__module__ == module.__name__:
                found += [member()] if hasattr(member, "run") and not name.startswith("_") else []
    return found


CLEANUP = rules_in(functions, constants, nodes)

ON_REQUEST: list[Rule] = [*rules_in(fusion), normalizations.fuse_group_normalization]
"""The fusions that only `opset=` brings in, since runtimes and quantizers do not all treat their operators alike."""
FUSED_OPERATORS = frozenset({"Attention", "Gelu", "RotaryEmbedding", *NORMALIZATIONS})
"""The operators that `opset=` may introduce, although some runtimes run only their written-out forms."""

_FAMILIES = (
    # Sizes become constants first, since the conditions of most other rules need constants.
    sizes,
    # A formula is recognized whole, before other rules move its constants.
    *(activations, normalizations, operator, grouped_queries, pixel_shuffles),
    # Arithmetic is folded into weights, and brought to one spelling.
    *(affine, arithmetic, comparisons, casts, dropout, products, convolutions, lookup, quantized),
    # Broadcasts go before index tensors are traced, while an operator is still there to do the broadcasting.
    *(broadcasts, gathers),
    # What is left of data movement is merged: first by rules that see several nodes, then pair by pair.
    *(rotary, concats, split_pieces, siblings, moved_rows, reshaping, slices, upsampling, transposes, views),
    *(sequences, control, optional_inputs),
    # Unread work is removed once the graph is simple, and before products are merged.
    *(demand, few_queries, tied_weights),
    # The order of axes is chosen last, for the nodes that remain.
    *(named, choosing),
    ir_version,
)
"""Within a stage, a node meets the patterns in this order, and those of a family in the order of its module."""
STANDARD = [rule for rule in rules_in(*_FAMILIES) if rule not in ON_REQUEST]


FOR_SPEED = {
    "lookup tables": ("GatherEqualRows", "GatherOneHotRows", "FoldIntoTable"),
    "smaller tensors": ("ActivateBeforeUpsampling", "ConvolveBeforeUpsampling", "ComputeOnlyWhatIsRead"),
    "few queries": ("ProjectQueries", "ProjectAttentionQueries"),
    "merged products": ("MergeSiblingProducts",),
    "grouped queries": ("GroupQueries",),
}
"""The standard rules whose gain depends on the runtime or on the sizes, in groups that win or lose together."""


SUCCESSORS: dict[str, tuple[str, ...]] = {
    "MoveSignToFactor": ("MoveSignIntoTable",),
    "SelectBeforeActivation": ("ComputeOnlyWhatIsRead",),
    "SelectRowsFirst": ("ComputeOnlyWhatIsRead",),
    **dict.fromkeys(("GatherOfSlice", "InlineShortLoop", "InvertComparison", "MergeComparisons"), ()),
    **dict.fromkeys(("PowerAsRoot", "SwapMatmulOperands", "TransposeOfGemm"), ()),
}
"""Rules of earlier releases, which `skip` still accepts, each with the rules that have taken its place, if any."""
