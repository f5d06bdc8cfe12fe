"""Runs one model in OpenVINO, OpenCV or tract, in float32. This is the program that `other_runtimes` starts.

It reads pickled inputs from its standard input, and answers each with the outputs and the seconds that they took, or
with an error's text.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from time import perf_counter, process_time
from typing import Any, NamedTuple, TypeAlias, cast

Run: TypeAlias = Callable[[dict[str, Any]], Any]
"""From inputs by name, in the model's order, to the outputs in order."""


def _openvino(openvino: Any, path: str, outputs: list[str], threads: int) -> Run:
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    model = openvino.Core().compile_model(path, "CPU", settings)
    request, read = model.create_infer_request(), {name for port in model.inputs for name in port.names}
    return lambda feeds: request.infer({name: feeds[name] for name in read & feeds.keys()}).to_tuple()


def _opencv(cv2: Any, path: str, outputs: list[str], threads: int) -> Run:
    cv2.setNumThreads(threads or -1)
    net = cv2.dnn.readNetFromONNX(path)

    def run(feeds: dict[str, Any]) -> Any:
        for name, array in feeds.items():  # It would take an array with three axes for an image.
            net.setInput(cv2.Mat(array, wrap_channels=False) if array.ndim == 3 else array, name)
        return net.forward(outputs)

    return run


def _tract(tract: Any, path: str, outputs: list[str], threads: int) -> Run:
    model = tract.onnx().load(path)
    for index in range(len(outputs)):  # It would have to prove the names that the outputs give their sizes.
        model.set_output_fact(index, None)
    runnable = model.into_model().into_runnable()
    return lambda feeds: [output.to_numpy() for output in runnable.run(list(feeds.values()))]


class Adapter(NamedTuple):
    module: str
    load: Callable[[Any, str, list[str], int], Run]


ADAPTERS = {
    "openvino": Adapter("openvino", _openvino),
    "opencv": Adapter("cv2", _opencv),
    "tract": Adapter("tract", _tract),
}
"""By the name of the target, which is also that of the extra that installs the runtime."""


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Runtimes print.
    cast(Any, sys.modules)["openvino_telemetry"] = None  # OpenVINO reports each import, if it can import this.

    def answer(content: object) -> None:
        pickle.dump(content, answers)
        answers.flush()

    name, path, outputs, threads = pickle.load(sys.stdin.buffer)
    clock = process_time if threads == 1 else perf_counter
    try:
        run = ADAPTERS[name].load(import_module(ADAPTERS[name].module), path, outputs, threads)
    except Exception as error:
        answer(str(error))
        return
    answer(None)
    while True:  # The program that started it ends it.
        feeds = pickle.load(sys.stdin.buffer)
        try:
            start = clock()
            results = run(feeds)
            seconds = clock() - start
            answer((dict(zip(outputs, results, strict=True)), seconds))
        except Exception as error:
            answer(str(error))


if __name__ == "__main__":
    _serve()
