"""Every exception that users can see. Each message is one line that names the cause."""

import os


class OnnxwrightError(Exception):
    """The base of all errors that onnxwright raises."""


class UsageError(OnnxwrightError):
    """An option or argument that makes no sense, or not for this model."""


class ModelError(OnnxwrightError):
    """A file or proto that is not a valid model."""


class CyclicGraphError(ModelError):
    """Nodes that depend on each other."""


class UnresolvedInputError(ModelError):
    """A name that is read but never defined."""


class LimitError(OnnxwrightError):
    """An input past one of the documented limits on size or nesting."""


class SaveError(OnnxwrightError):
    """A result that could not be written. The source, and any earlier output, are whole."""


class ShapeError(OnnxwrightError):
    """Sizes or types that contradict each other, or a shape that cannot be evaluated."""


class ExpressionError(OnnxwrightError):
    """A dimension expression that cannot be parsed or evaluated."""


class TargetError(OnnxwrightError):
    """A model that cannot be made to fit its target or its opset. The message has a line for each reason."""

    def __init__(self, message: str, obstacles: dict[str, list[str]] | None = None) -> None:
        super().__init__(message)
        self.obstacles = obstacles or {}
        """The names of the nodes that are in the way, by reason."""


class BuildError(OnnxwrightError):
    """A node, value or plan that cannot be built as asked."""


class PatchError(OnnxwrightError):
    """A change that would leave the graph invalid. Nothing was changed."""


class CyclicPatchError(PatchError):
    """A change after which a node would depend on its own result."""


class PatternError(OnnxwrightError):
    """A pattern that is malformed, raises, loops, or changes a value's type or shape."""


class ReplayError(OnnxwrightError):
    """Records or a log that do not fit the model, or are damaged."""


class Declined(OnnxwrightError):
    """Raised inside a pattern to leave the graph alone. The message is the reason that the report shows."""


class UnsupportedError(BuildError):
    """An operator, attribute or element type that the model's opset does not have."""


class SourceChangedError(ModelError):
    """A file that holds weights has changed, or gone, since the model was loaded."""


class FeedError(UsageError):
    """Feeds that do not fit a plan's inputs."""


class ExecutionError(OnnxwrightError):
    """A node of a plan that fails on the values that it is given."""


class FusionError(UsageError):
    """A misuse of the registry of fusions."""


class EmptyFusionNameError(FusionError):
    """A fusion's name that is empty, or no text."""


class FusionNotCallableError(FusionError):
    """A fusion that is not a function."""


class FusionExistsError(FusionError):
    """A fusion's name that is taken."""


class FusionNotFoundError(FusionError):
    """A name under which no fusion is registered."""


class AccuracyError(OnnxwrightError):
    """A bound on the error that no quantized form of the model keeps."""


class CheckError(OnnxwrightError):
    """A comparison or timing that cannot be made, such as of a source that does not run. It is no verdict."""


CANNOT_REPLACE = (Declined, BuildError, ExpressionError, LimitError, PatchError, ShapeError)
"""What drafting or committing a replacement raises where that is not possible. A pass then leaves the nodes alone."""


def require(condition: object, reason: str) -> None:
    """Decline unless the condition holds. The reason, which the report counts, says what is the case instead."""
    if not condition:
        raise Declined(reason)


def tolerate(error: Exception) -> None:
    """Called where a fault of our own can be survived, by leaving that part of the model alone.

    With `ONNXWRIGHT_STRICT=1` in the environment, as in the tests, the fault is raised instead.
    """
    if os.environ.get("ONNXWRIGHT_STRICT") == "1":
        raise AssertionError(f"a fault of onnxwright's own: {error!r}") from error
