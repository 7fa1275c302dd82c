"""What kind of array an observation becomes, and that nothing is lost on the way."""

import numpy as np
import pytest
from awkward_observations import Flaky, Robot, Rover
from envs.spaces.test_spaces import image, spec_for, translator
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text, Tuple
from gymnasium.vector.utils import batch_space, iterate

from mullzero.config.env import EnvConfig
from mullzero.data.frames import pack_frame, unpack_frames
from mullzero.envs import Translator, describe
from mullzero.envs.pool import EnvPool
from mullzero.envs.spaces.arrays import text_notice
from mullzero.errors import EnvError, InvalidMessageError
from mullzero.runs.completing import training_config


@pytest.mark.parametrize(
    ("space", "kind", "dtype"),
    [
        (Box(0, 1, (3,)), "vector", "float32"),
        (Box(0, 1, (3,), np.float64), "vector", "float64"),
        (Box(0, 1000, (3,), np.int64), "vector", "float32"),
        (Box(0, 2**40, (3,), np.int64), "vector", "float64"),
        (Box(-1, 1, (8, 5)), "floats", "float32"),
        (Box(0, 9, (64, 64)), "vector", "float32"),
        (Box(0, 60_000, (150, 150), np.uint16), "floats", "float32"),
        (image(84, 84, 3), "image", "uint8"),
        (image(7, 7, 3), "grid", "uint8"),
        (Box(-1, 1, (19, 19), np.int8), "grid", "uint8"),
        (MultiBinary([120, 120]), "grid", "uint8"),
    ],
    ids=str,
)
def test_an_array_is_read_by_its_shape_type_and_bounds(space, kind, dtype):
    spec, raw = spec_for(space), space.sample()
    assert [(array.kind, array.dtype) for array in spec.arrays] == [(kind, dtype)]
    if dtype != "uint8":
        assert Translator(spec).frame(raw).ravel().tolist() == raw.ravel().tolist()


def test_a_grid_of_codes_far_from_zero_keeps_them_apart():
    codes = np.arange(36).reshape(6, 6) % 4
    frame = Translator(spec_for(Box(10**9, 10**9 + 3, (6, 6), np.int64))).frame(10**9 + codes)
    np.testing.assert_array_equal(frame[0], codes * 85)


def test_a_record_holds_each_array_in_its_own_type_and_survives_packing():
    spec, raw = spec_for(Rover.observation_space), Rover.observation_space.sample()
    frame = Translator(spec).frame(raw)
    (frame,) = unpack_frames(np.array([pack_frame(frame, spec)], object), spec)
    assert frame.dtype.names == ("arm.0", "arm.1", "depth.m", "front eye", "map", "value")
    assert frame["arm.0"].tolist() == raw["arm"][0].tolist()
    assert frame["arm.1"].argmax() == raw["arm"][1]
    np.testing.assert_array_equal(frame["depth.m"][0], raw["depth.m"])
    np.testing.assert_array_equal(frame["front eye"], np.moveaxis(raw["front eye"], -1, 0))
    np.testing.assert_array_equal(frame["map"][0], (raw["map"].astype(int) + 1) * 85)
    frame["value"] = np.nan
    with pytest.raises(InvalidMessageError, match="not finite"):
        unpack_frames(np.array([pack_frame(frame, spec)], object), spec)


def test_only_large_cameras_are_resized_beside_other_arrays():
    space = Dict(a=image(120, 160, 3), b=image(20, 20, 3), c=MultiBinary([99, 99]), d=Discrete(2))
    spec = spec_for(space, image_size=32, grayscale=True)
    assert [array.shape for array in spec.arrays] == [(1, 32, 32), (1, 20, 20), (1, 99, 99), (2,)]
    assert Translator(spec).frame(space.sample()).dtype == spec.frame_dtype


@pytest.mark.parametrize(
    ("source", "kwargs", "side"),
    [("Robot", {"side": 120}, 64), ("Ledger", {"rows": 200, "columns": 40}, None)],
)
def test_a_large_camera_is_shrunk_by_default_and_a_table_is_not(source, kwargs, side):
    config = training_config(f"awkward_observations:{source}", {"env.kwargs": kwargs})
    assert config.env.image_size == side


@pytest.mark.parametrize("sides", [(160, 160), (210, 100), (50, 96)])
def test_each_pixel_counts_by_the_area_that_it_covers(sides):
    raw = image(*sides).sample()
    rows = raw.repeat(96, 0).reshape(96, sides[0], -1).mean(1)
    expected = rows.repeat(96, 1).reshape(96, 96, -1).mean(2)
    frame = translator(image(*sides), image_size=96).frame(raw)
    np.testing.assert_allclose(frame[0], expected, atol=0.501)


def test_stored_runs_keep_the_resampling_that_they_were_trained_with():
    def line_sums(**keys):
        translate, lines = translator(image(160, 160), image_size=96, **keys), np.eye(160)[:5] * 255
        return {int(translate.frame(np.tile(line, (160, 1)))[0, 0].sum()) for line in lines}

    assert (line_sums(), line_sums(observations="flat")) == ({153}, {128, 255})


def test_text_is_left_out_with_a_notice():
    space = Dict(a=Tuple([Text(3), Discrete(2)]), b=Dict(c=Text(3)), mission=Text(5))
    spec, batched = spec_for(space), batch_space(space, 3)
    assert "text: 'mission', 'a.0', 'b.c'." in text_notice(spec)
    batch = batched.sample()
    expected = np.eye(2)[[row["a"][1] for row in iterate(batched, batch)]]
    np.testing.assert_array_equal(Translator(spec).frames(batch), expected)
    assert text_notice(spec_for()) is None


def test_minigrid_needs_no_wrapper():
    spec = describe(EnvConfig(id="MiniGrid-DoorKey-5x5-v0"))
    assert {array.name: array.kind for array in spec.arrays} == {
        "direction": "vector",
        "image": "grid",
    }
    assert "'mission'" in text_notice(spec)


def test_a_reading_that_is_not_finite_names_its_entry_its_step_and_the_key(play):
    env = play(Flaky)
    env.reset(), env.step(0), env.step(0)
    with pytest.raises(EnvError, match=r"step 3 .*\['gauges'\]\[1\] is a NaN.*replace_non_finite"):
        env.step(0)


@pytest.mark.parametrize("history", [None, 2])
@pytest.mark.parametrize(("replacement", "expected"), [("previous", 2), (0, 0), (-1.5, -1.5)])
def test_a_flaky_reading_is_replaced_and_counted(replacement, expected, history, caplog):
    config = EnvConfig(
        id="awkward_observations:Flaky", replace_non_finite=replacement, history=history
    )
    with EnvPool(config, training=True) as pool:
        for _ in range(2):
            pool.reset({0: 0})
            frames = [pool.step([0], [0])[0].observation.frame for _ in range(4)]
        assert (pool.new_replacements(), pool.new_replacements()) == (2, 0)
    gauges = [(frame["gauges"] if history else frame[3:]).tolist() for frame in frames]
    assert gauges == [[7, 1], [7, 2], [7, expected], [7, 4]]
    assert caplog.text.count("replaced_readings_total") == 1


@pytest.mark.parametrize(
    ("source", "action", "first"), [(Robot, 2, [-1]), (Rover, np.float32([0.5, -1]), [0, 0])]
)
def test_with_a_history_each_frame_holds_the_action_that_led_to_it(play, source, action, first):
    env = play(source, history=5)
    assert env.spec.frame_stack == 5
    for _ in range(2):
        assert env.reset().frame["previous_action"].tolist() == first
        assert (env.step(action).observation.frame["previous_action"] == action).all()
