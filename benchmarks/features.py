"""Each feature, file to file, through Python and through the command line.

Each run is a fresh process. `work_s` leaves out the import of the package, and `wall_s` is what a user waits for.
"""

from measure import Cost, in_fresh_process, row

from onnxwright import optimize

_PYTHON = "import onnxwright as ow"
_COMMAND = """
from onnxwright.cli import main

def command(*arguments):
    try:
        main(arguments)
    except SystemExit as stop:
        if stop.code:
            raise
"""

_OPTIMIZE = "result = ow.optimize(source); result.save(out)"
_PLAN = "from onnxwright import plan; plan.apply_all_fusions(plan.build_plan(source))"
FEATURES = {
    "optimize": (_OPTIMIZE, "'optimize', source, out"),
    "optimize with a log": (
        f"{_OPTIMIZE}; result.save_log(out + '.log')",
        "'optimize', source, out, '--log', out + '.log'",
    ),
    "replay": ("ow.replay_log(source, 'given.log', save_as=out)", "'replay', source, 'given.log', out"),
    "report": (f"{_OPTIMIZE}; result.save_report(out + '.html')", "'optimize', source, out, '--report', out + '.html'"),
    "check": ("assert ow.check(source, 'given.onnx')", "'check', source, 'given.onnx'"),
    "shapes": ("ow.ShapeInference().run_model(source)", "'shapes', source"),
    "show": ("print(ow.pretty_onnx(source))", "'show', source"),
    "plan": (_PLAN, "'plan', source"),
}
"""The Python code and the command's arguments. Both run in the folder that holds the model's result and its log."""


def run(models, folder, options):
    row("model", "feature", "through", *Cost._fields)
    for path in models:
        result = optimize(path)
        result.save(folder / "given.onnx")
        result.save_log(folder / "given.log")
        for feature, (code, arguments) in FEATURES.items():
            for way, imports, work in (("Python", _PYTHON, code), ("command", _COMMAND, f"command({arguments})")):
                row(
                    path.stem, feature, way, *in_fresh_process(imports, work, path, folder / "out.onnx", options.repeat)
                )
