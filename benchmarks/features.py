"""Each feature, file to file, through Python and through the command line.

Each run is a fresh process. `work_s` leaves out the import of the package, and `wall_s` is what a user waits for.
"""

import filecmp

from measure import Cost, in_fresh_process, row

from onnxwright import optimize, replay_log

_PYTHON = "import onnxwright as ow"
_COMMAND = """
from onnxwright.cli import main

def command(*arguments):
    sys.argv[1:] = arguments
    try:
        main()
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
    "explain": ("print(ow.explain(source, 'given.log', {name!r}))", "'explain', source, 'given.log', {name!r}"),
    "report": (f"{_OPTIMIZE}; result.save_report(out + '.html')", "'optimize', source, out, '--report', out + '.html'"),
    "check": ("assert ow.check(source, 'given.onnx')", "'check', source, 'given.onnx'"),
    "shapes": ("ow.ShapeInference().run_model(source)", "'shapes', source"),
    "show": ("print(ow.pretty_onnx(source))", "'show', source"),
    "plan": (_PLAN, "'plan', source"),
}
"""The Python code and the command's arguments. Both run in the folder that holds the model's result and its log.
`name` is that of the model's first output."""


def run(models, folder, options):
    row("model", "feature", "through", *Cost._fields)
    for path in models:
        result = optimize(path)
        result.save(folder / "given.onnx")
        result.save_log(folder / "given.log")
        replay_log(path, folder / "given.log", save_as=folder / "replayed" / "given.onnx")
        for replayed in (folder / "replayed").iterdir():
            assert filecmp.cmp(replayed, folder / replayed.name, shallow=False), f"the replay of {path.stem} differs"
            replayed.unlink()
        for feature, forms in FEATURES.items():
            code, arguments = (form.format(name=result.builder.graph.outputs[0].name) for form in forms)
            for way, imports, work in (("Python", _PYTHON, code), ("command", _COMMAND, f"command({arguments})")):
                row(
                    path.stem, feature, way, *in_fresh_process(imports, work, path, folder / "out.onnx", options.repeat)
                )
