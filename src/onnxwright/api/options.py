"""What a user can ask of `optimize`. Python, the command, the log and the report all read this one table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import Field, dataclass, field, fields
from math import inf
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from onnxwright.api.rules import resolve, standard_rules
from onnxwright.errors import UsageError
from onnxwright.rewrite import Rule
from onnxwright.targets import NAMES

if TYPE_CHECKING:
    from onnxwright.verify.given import Inputs

_BITS = {"int8": 8, "int4": 4}
_OTHER_TYPE_NAMES = {"fp16": "float16", "f16": "float16", "half": "float16", "i8": "int8", "i4": "int4"}
_OF_INTERFACE = (
    *("freeze", "outputs", "start_at", "drop_unused_inputs", "rename"),
    *("dims", "shapes", "assume", "input_layouts", "output_layouts", "keep"),
)


class Option(NamedTuple):
    """How an option is given. One that takes a list or a dictionary is repeated on the command line."""

    flag: str | None
    """None for an option that only Python has."""
    help: str
    metavar: str | None = None
    parse: Callable[[str], Any] = str
    """Reads one value from the command line: for a dictionary, what follows `NAME=`. It may raise `ValueError`."""
    choices: Sequence[str] = ()
    is_logged: bool = True
    is_repeated: bool = False
    """Whether the flag can be repeated although the default is None."""


def _option(default: Any, flag: str | None, help: str, metavar: str | None = None, **details: Any) -> Any:
    return field(default_factory=lambda: copy(default), metadata={"option": Option(flag, help, metavar, **details)})


def _sizes(text: str) -> tuple[int | str, ...]:
    items = [item.strip() for item in text.split(",")] if text else []
    return tuple([-1 if item == "None" else item if item.isidentifier() else int(item) for item in items])


@dataclass(kw_only=True)
class Options:
    dims: Mapping[str, int] | None = _option({}, "--dim", "Fix a named input dimension.", "NAME=SIZE", parse=int)
    shapes: Mapping[str, Sequence[int | str | None]] | None = _option(
        {},
        "--shape",
        "Fix or change the sizes of an input. A name opens a size, and -1 leaves it as it is.",
        "INPUT=1,3,224,224",
        parse=_sizes,
    )
    assume: Sequence[str] = _option((), "--assume", "A fact about dimensions, such as 'total == past + seq'.", "FACT")
    skip: Sequence[str] = _option((), "--skip", "Leave a pattern out; `onnxwright patterns` lists them.", "PATTERN")
    keep: Sequence[str] = _option((), "--keep", "Leave a node or tensor as it is.", "NAME")
    outputs: Sequence[str] = _option(
        (), "--output", "End at this tensor, or at a slice such as 'logits[:,-1:]'. '...' keeps the others.", "NAME"
    )
    start_at: Sequence[str] = _option((), "--start-at", "Make this tensor an input, and drop unused inputs.", "NAME")
    drop_unused_inputs: bool = _option(False, "--drop-unused-inputs", "Remove the inputs that no node reads.")
    rename: Mapping[str, str] = _option({}, "--rename", "Rename an input, an output or a dimension.", "OLD=NEW")
    freeze: bool = _option(False, "--freeze", "Make constants of the initializers that are also inputs.")
    extra_patterns: Sequence[Rule] = _option(
        (), "--patterns", "Add your own patterns and passes: objects, or a Python file that defines them.", "FILE.py"
    )
    keep_functions: bool = _option(False, "--keep-functions", "Optimize inside local functions, and inline none.")
    exact: bool = _option(False, "--exact", "Only rewrites that leave every floating-point operation as it was.")
    opset: int | None = _option(
        None, "--opset", "Raise or lower the model to this opset, and use its operators.", "N", parse=int
    )
    target: str | PathLike[str] | None = _option(  # noqa: RUF009
        None, "--target", f"The runtime that must run it: {', '.join(NAMES)}, or your own table.", "NAME|FILE"
    )
    dtype: Any = _option(  # noqa: RUF009
        None,
        "--dtype",
        "Store and compute in this type: in float16 where that is safe, or quantized.",
        choices=["float16", *_BITS],
        parse=lambda text: _type_name(text),
    )
    calibration: Inputs = _option(  # noqa: RUF009
        None,
        "--calibration",
        "Real inputs to quantize by: .npz files, a folder of them, or dictionaries of arrays.",
        "PATH",
        is_logged=False,
        is_repeated=True,
    )
    max_error: float | None = _option(
        None, "--max-error", "Spare the most sensitive layers until no output loses more than this.", "X", parse=float
    )
    input_layouts: Mapping[str, str] = _option(
        {}, "--input-layout", "Take an input in another layout, such as NCHW.", "INPUT=[FROM:]TO"
    )
    output_layouts: Mapping[str, str] = _option(
        {}, "--output-layout", "Give an output in another layout.", "OUTPUT=[FROM:]TO"
    )
    base_dir: str | PathLike[str] | None = _option(None, None, "Where a proto's external data is.", is_logged=False)  # noqa: RUF009
    progress: Callable[[int, int], None] | None = _option(  # noqa: RUF009
        None, None, "Is told how much of a calibration is done, and the total.", is_logged=False
    )

    def __post_init__(self) -> None:
        self.dtype = _type_name(self.dtype)
        for name, (option, default) in OPTIONS.items():
            given = getattr(self, name)
            if given is None:
                setattr(self, name, copy(default))
            elif name == "extra_patterns":
                self.extra_patterns = tuple(resolve(given, standard_rules()))
            elif default == ():
                setattr(self, name, (given,) if isinstance(given, str) else tuple(given))
            elif default == {} and not isinstance(given, Mapping):
                raise UsageError(f"{name} must be a dictionary by name, not a {type(given).__name__}")
            elif option.choices and given not in option.choices:
                raise UsageError(f"there is no {name} {given!r}; choose from {', '.join(option.choices)}")
        if self.exact and self.dtype:
            raise UsageError(f"dtype {self.dtype!r} changes rounding, so it does not go with exact")
        if self.calibration is not None:
            if not self.bits:
                raise UsageError("calibration is for quantizing, so it needs the dtype int8 or int4")
            if not isinstance(self.calibration, str | PathLike | Iterable):
                raise UsageError(f"calibration must be arrays by name, or paths, not {type(self.calibration).__name__}")
            if isinstance(self.calibration, Iterator):  # A rerun reads it again.
                self.calibration = list(self.calibration)
        if self.max_error is not None:
            if not (isinstance(self.max_error, Real) and 0 < self.max_error < inf):
                raise UsageError(f"max_error must be a number above 0, not {self.max_error!r}")
            if self.calibration is None:
                raise UsageError("max_error needs calibration, on which to measure the error, and dtype int8 or int4")
            self.max_error = float(self.max_error)

    @property
    def bits(self) -> int:
        """Those of the integers to quantize to, or 0."""
        return _BITS.get(self.dtype or "", 0)

    @property
    def changes_interface(self) -> bool:
        return any(getattr(self, name) for name in _OF_INTERFACE)

    @property
    def skipped(self) -> Sequence[str]:
        """The rules that `skip` and other options leave out."""
        return (*self.skip, "InlineFunctions") if self.keep_functions else self.skip

    def plain(self) -> dict[str, Any]:
        """Those that were given, as JSON holds them. The user's patterns go by name."""
        given = {name: _plain(value) for name, value in vars(self).items() if OPTIONS[name][0].is_logged and value}
        if "target" in given:  # A log is passed on, and the folder of a table is nobody else's business.
            given["target"] = Path(given["target"]).name
        return given if self.calibration is None else given | {"calibration": True}


def _type_name(given: Any) -> Any:
    """For `fp16`, NumPy's `float16` and PyTorch's, the name that the table has."""
    if given is None:
        return None
    name = getattr(given, "__name__", str(given)).removeprefix("torch.").lower()
    return _OTHER_TYPE_NAMES.get(name, name)


def _described(spec: Field[Any]) -> tuple[Option, Any]:
    return spec.metadata["option"], cast("Callable[[], Any]", spec.default_factory)()


OPTIONS = {spec.name: _described(spec) for spec in fields(Options)}
"""By name, each with its default."""


def _plain(value: Any) -> Any:
    if isinstance(value, str | bool | float | None):
        return value
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "name"):
        return str(value.name)
    return list(map(_plain, value)) if hasattr(value, "__len__") else int(value)
