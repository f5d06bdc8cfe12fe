"""The main job."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol

from onnxwright.api.options import OPTIONS, Options
from onnxwright.api.result import Result
from onnxwright.build.nodes import suggest
from onnxwright.ir import Model
from onnxwright.serde.sources import Held

_Keywords = ParamSpec("_Keywords")


class _Optimize(Protocol[_Keywords]):
    def __call__(self, model: Held | Model, *args: _Keywords.args, **options: _Keywords.kwargs) -> Result: ...


def _with_keywords_of(table: Callable[_Keywords, Options]) -> Callable[[Callable[..., Result]], _Optimize[_Keywords]]:
    """Show each option in the function's signature and help, and to type checkers."""

    def decorate(function: Any) -> Any:
        model = inspect.signature(function).parameters["model"]
        keywords = [
            keyword.replace(default=OPTIONS[name][1]) for name, keyword in inspect.signature(table).parameters.items()
        ]
        function.__signature__ = inspect.Signature([model, *keywords], return_annotation="Result")
        lines = [f"    {name}: {option.help}" for name, (option, _) in OPTIONS.items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])
        return function

    return decorate


@_with_keywords_of(Options)
def optimize(model: Held | Model, **options: Any) -> Result:
    """Optimize a model, and return the result. The model itself is not changed.

    It may be a path, a `ModelProto`, bytes, a binary file, an `onnx_ir.Model` or PyTorch's `ONNXProgram`. Each option
    is a keyword. Bad usage and bad input raise an `OnnxwrightError`.
    """
    return Result(model, checked_options(options))


def checked_options(options: dict[str, Any]) -> Options:
    if unknown := sorted(options.keys() - OPTIONS.keys()):
        raise TypeError(f"optimize() has no option {unknown[0]!r}{suggest(unknown[0], OPTIONS)}")
    return Options(**options)
