"""onnxruntime, with a failure as a value."""

from functools import cached_property

from support import ort


class Runtime:
    """A model in onnxruntime: as it is written, or `deployed`, with the runtime's own optimizations on."""

    def __init__(self, model, deployed=False, without=()):
        self._model, self._deployed, self._without = model, deployed, list(without)

    def run(self, feeds):
        """The outputs, or the exception with which loading or running ended."""
        if isinstance(self._session, Exception):
            return self._session
        try:
            return self._session.run(None, feeds)
        except Exception as error:
            return error

    @cached_property
    def _session(self):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        if not self._deployed:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            model = self._model.SerializeToString()
            return ort.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False, disabled_optimizers=self._without
            )
        except Exception as error:
            return error
