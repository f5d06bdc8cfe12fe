import os
import subprocess
import sys

import pytest

PROGRAM = "from onnxwright.verify.runtime import require_runtime; print(require_runtime().SETTING_AT_IMPORT)"


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_the_runtime_loads_unless_the_user_chose(tmp_path, given, seen):
    """A stand-in takes the runtime's place, so that the real one never starts with telemetry on."""
    (tmp_path / "onnxruntime.py").write_text("import os\nSETTING_AT_IMPORT = os.environ.get('ORT_DISABLE_TELEMETRY')")
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | given
    assert (
        subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, text=True)
        == f"{seen}\n"
    )
