"""Times every feature beside its peers. docs/benchmarks.md has the method and the figures.

Each MODEL is a file or a folder of them, with inputs in NAME.feeds0.npz, NAME.feeds1.npz ... beside NAME.onnx.
"""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The peers' processes inherit it.

from optimizers import TOOLS

SECTIONS = ("optimizers", "shapes", "authoring", "features", "plan", "layout", "scale", "quantizers")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="MODEL", default=[Path(__file__).parents[1] / "tests/models"]
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--rows", nargs="+", default=[""], help="of the quantizers, those whose names start like this")
    parser.add_argument("--repeat", type=int, default=1, help="take the median of this many runs")
    parser.add_argument("--latency", action="store_true", help="also time the results in onnxruntime, on one thread")
    parser.add_argument("--million", action="store_true", help="scale up to a million nodes")
    options = parser.parse_args()
    models = [model.resolve() for path in options.paths for model in (sorted(path.glob("*.onnx")) or [path])]
    for name in options.only:
        section = import_module(name)
        print(f"\n{section.__doc__.splitlines()[0]}\n")
        with tempfile.TemporaryDirectory() as folder:
            section.run(models, Path(folder), options)


if __name__ == "__main__":
    main()
