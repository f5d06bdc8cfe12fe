"""The sliding windows that convolutions and pools share."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from onnxwright.ir import Shape
from onnxwright.ops.axes import Window
from onnxwright.ops.call import Call


def read_windows(call: Call, kernel: Shape) -> list[Window]:
    attrs, count = call.attrs, len(kernel)
    strides, dilations = attrs.get("strides") or (1,) * count, attrs.get("dilations") or (1,) * count
    pads = (attrs.get("auto_pad") != "VALID" and attrs.get("pads")) or (0,) * 2 * count
    fits = len(strides) == len(dilations) == count and len(pads) == 2 * count
    call.require(fits and min(strides, default=1) > 0, f"its strides, dilations or pads do not fit {count} axes")
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    return list(map(Window, reaches, strides, dilations, pads, pads[count:]))


def pads_to_same(call: Call) -> bool:
    return call.attrs.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


class WindowAxis(NamedTuple):
    """How a window moves along one spatial axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # type: ignore[assignment]
    """The number of places where it stops."""

    @property
    def reach(self) -> int:
        """The length of the padded axis, as far as the windows go."""
        return (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def tap(self, index: int) -> slice:
        """The positions on the padded axis that one element of the window visits."""
        start = index * self.dilation
        return slice(start, start + self.count * self.stride, self.stride)


def shared_padding(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


@lru_cache(maxsize=1024)
def windows(
    lengths: tuple[int, ...],
    sizes: tuple[int, ...],
    auto_pad: str,
    pads: tuple[int, ...] | None,
    strides: tuple[int, ...] | None,
    dilations: tuple[int, ...] | None,
    ceil_mode: int = 0,
) -> list[WindowAxis]:
    """The list is shared between calls, and must not be changed."""
    found, rank = [], len(lengths)
    for axis, (length, size) in enumerate(zip(lengths, sizes, strict=True)):
        stride, dilation = strides[axis] if strides else 1, dilations[axis] if dilations else 1
        span = (size - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            before, after = shared_padding(max((length - 1) // stride * stride + span - length, 0), auto_pad)
        else:
            before, after = (pads[axis], pads[rank + axis]) if pads and auto_pad != "VALID" else (0, 0)
        room = before + length + after - span
        count = room // stride + 1
        # No window starts in the end padding.
        if ceil_mode == 1 and room % stride and count * stride < before + length:
            count += 1
        if count < 0:
            raise ValueError(f"a window of {span} does not fit an axis of {length}")
        found.append(WindowAxis(size, stride, dilation, before, after, count))
    return found


def fixed_windows(call: Call, kernel: Shape) -> dict[int, Window]:
    """The window along each axis, if the attributes alone decide where each window lies."""
    is_plain = not (pads_to_same(call) or call.attrs.get("ceil_mode"))
    return dict(enumerate(read_windows(call, kernel), 2)) if is_plain else {}
