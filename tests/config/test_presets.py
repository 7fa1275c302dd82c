import ctypes.util

import pytest

from mullzero.config import load_config
from mullzero.envs import describe
from mullzero.errors import UsageError
from mullzero.presets import PRESETS


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_fits_its_environment(preset):
    if preset == "dmc-pixels" and not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs libosmesa6")
    spec = describe(load_config(preset).env)
    assert spec.continuous == (preset == "pendulum" or preset.startswith("dmc"))


def test_a_value_prefix_longer_than_the_unroll_is_refused():
    with pytest.raises(UsageError, match=r"prefix_horizon=5.*unroll_steps=3"):
        load_config("minatar", ["model.value_prefix=true", "targets.unroll_steps=3"])
