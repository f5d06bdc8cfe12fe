"""No test here depends on how fast the machine is: the clocks are simulated, or the times are not looked at."""

import json
from random import Random
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import parse

from onnxwright import bench, optimize, pattern, replay_log, tune
from onnxwright.api import tuning
from onnxwright.cli import main
from onnxwright.errors import CheckError, OnnxwrightError, UsageError
from onnxwright.verify import timing as timing_module
from onnxwright.verify.stopwatch import Stopwatch
from onnxwright.verify.timing import Timing, clock_for, median_and_noise, time_pair


class Machine:
    """Its processor time counts only our work. The time that passes also counts that of other programs."""

    def __init__(self, monkeypatch, jitter=0.0, interruptions=0.0):
        self.processor = self.passed = 0.0
        self._random, self._jitter, self._interruptions = Random(0), jitter, interruptions
        monkeypatch.setattr(timing_module, "perf_counter", lambda: self.passed)

    def work(self, seconds):
        def run():
            spent = seconds * self._random.lognormvariate(0, self._jitter)
            self.processor += spent
            self.passed += spent + self._interruptions * self._random.random()

        return run

    def time(self, before, after, seconds=2):
        return time_pair(self.work(before), self.work(after), seconds, lambda: self.processor)


def sigmoid(shape="[n, 4]", name="x"):
    return parse(f"g (float{shape} {name}) => (float{shape} y) {{ y = Sigmoid({name}) }}")


def test_other_programs_do_not_move_the_ratio(monkeypatch):
    timing = Machine(monkeypatch, interruptions=0.05).time(0.010, 0.008)
    assert (timing.before, timing.after, timing.ratio) == pytest.approx((0.010, 0.008, 0.8))
    assert timing.verdict == "faster"


def test_timing_goes_on_while_it_is_unsure_but_not_for_ever(monkeypatch):
    rounds = [Machine(monkeypatch, jitter).time(0.01, 0.01).rounds for jitter in (0.01, 0.08, 0.5)]
    assert 50 <= rounds[0] <= 51 < rounds[1] < rounds[2] <= 250


def test_a_difference_that_two_loads_of_one_model_can_show_is_not_clear(monkeypatch):
    assert Machine(monkeypatch).time(0.01, 0.0099).verdict == "no clear difference"
    assert median_and_noise([*map(float, range(1, 101))]) == (50.5, 10.5)


def test_the_order_of_loading_favours_neither_model(monkeypatch, tmp_path):
    machine, speeds = Machine(monkeypatch), iter([0.104, 0.1, 0.104, 0.1])
    onnx.save(sigmoid(), path := tmp_path / "a.onnx")

    def load(path, threads):
        work = machine.work(next(speeds))
        return SimpleNamespace(run=lambda feeds: work())

    timing = Stopwatch({"x": np.ones((1, 4))}, 1, 60, load=load, clock=lambda: machine.processor).time(path, path)
    assert timing.ratio == pytest.approx(1) and timing.verdict == "no clear difference"


def test_processor_time_serves_only_one_thread_and_only_if_it_is_fine(monkeypatch):
    for step, threads, is_used in ((1e-6, 1, True), (1e-6, 2, False), (1e-6, 0, False), (0.016, 1, False)):
        monkeypatch.setattr(timing_module, "process_time", iter(np.arange(100) * step).__next__)
        assert (clock_for(threads) is timing_module.process_time) == is_used


def test_a_result_is_timed_on_the_inputs_given():
    timing = optimize(sigmoid()).bench({"x": np.ones((3, 4))}, seconds=0)
    assert (timing.rounds, timing.inputs) == (11, "x[3,4]") and timing.ratio > 0 and timing.noise > 0


@pytest.mark.parametrize(
    ("before", "after", "inputs"),
    [
        (sigmoid(), sigmoid(), "x[1,4]"),
        (sigmoid(), sigmoid("[5, 4]"), "x[5,4]"),
        (sigmoid("[5, 4]"), sigmoid(), "x[5,4]"),
        (sigmoid(), sigmoid("[4, 2]", "z"), "x[1,4] against z[4,2]"),
    ],
)
def test_any_two_models_get_the_same_inputs_if_they_can(before, after, inputs):
    assert bench(before, after, seconds=0).inputs == inputs


def test_errors_name_the_file(tmp_path):
    good, bad = tmp_path / "good.onnx", tmp_path / "bad.onnx"
    onnx.save(sigmoid(), good)
    with pytest.raises(OnnxwrightError, match=r"bad\.onnx"):
        bench(good, bad)
    unknown = '<ir_version: 9, opset_import: ["" : 18, "my" : 1]> g (float[4] x) => (float[4] y) { y = my.Op(x) }'
    onnx.save(parse(unknown), bad)
    with pytest.raises(CheckError, match=r"bad\.onnx', which the runtime does not load"):
        bench(good, bad)
    onnx.save(sigmoid("[5, 4]"), bad)
    with pytest.raises(CheckError, match=r"bad\.onnx': it does not run on the inputs given \(x\[3,4\]\)"):
        bench(good, bad, inputs={"x": np.ones((3, 4))})
    with pytest.raises(UsageError, match="seconds must be"):
        bench(good, good, seconds=float("nan"))


def test_the_command_prints_json(tmp_path, capsys):
    onnx.save(sigmoid(), path := str(tmp_path / "a.onnx"))
    with pytest.raises(SystemExit, match="0"):
        main(["bench", path, path, "--seconds", "0", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert all(printed[key] > 0 for key in ("before", "after", "ratio", "noise")) and printed["inputs"] == "x[1,4]"


@pattern("Sigmoid(x)")
def harden(op, x):
    return op.HardSigmoid(x)


@pytest.mark.parametrize(
    ("ratio", "noise", "outcome"),
    [
        (0.9, 0.02, "kept;"),
        (0.83, 0.3, "kept as the default, since the timing cannot tell"),
        (1.01, 0.02, "kept as the default, since the timing cannot tell"),
        (1.2, 0.02, "left out"),
    ],
)
def test_tune_leaves_out_only_what_clearly_loses(ratio, noise, outcome, monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "speed_groups", lambda *_: {"hard": ("Harden",), "idle": ("Cast",)})
    monkeypatch.setattr(tuning.Stopwatch, "time", lambda *_: Timing(1, ratio, ratio, noise, 11))
    result = tune(sigmoid(), extra_patterns=[harden])
    (trial,) = result.trials
    assert str(trial).startswith(f"hard: {outcome}")
    assert ("HardSigmoid" in result.operators_after) == trial.is_kept == (outcome != "left out")
    result.save_log(tmp_path / "log")
    assert replay_log(sigmoid(), tmp_path / "log").to_onnx() == result.to_onnx()
