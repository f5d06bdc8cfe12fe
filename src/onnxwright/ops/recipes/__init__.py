"""Large constants that are computed when the model is saved, in blocks of bounded size."""

from onnxwright.ops.recipes.equality import same_contents, sample_key
from onnxwright.ops.recipes.recipe import KERNEL_ERRORS, MODEST_BYTES, Recipe

__all__ = ["KERNEL_ERRORS", "MODEST_BYTES", "Recipe", "same_contents", "sample_key"]
