import pytest
from episodes import Episode, Sender, make_config, make_spec

from mullzero.data.versions import version_of


@pytest.mark.parametrize(
    ("ending", "length", "value", "bias"),
    [
        ("terminated", 2, 5, 5 - (3 + 2) / 2),
        ("truncated", 6, 4, 0),  # a reward of 1, doubled, is worth 4 for ever
        *(("truncated", length, 8, 4) for length in (1, 2, 6)),
        (None, 6, 8, None),
    ],
)
def test_the_values_bias_is_against_the_returns_that_followed(
    tmp_path, ending, length, value, bias
):
    config = make_config(targets__discount=0.5, env__reward_scale=2.0)
    sender = Sender(config, make_spec(), tmp_path)
    episode, endless = Episode(0, [1.0] * length, ending), Episode(1, [9.0] * length, None)
    for _ in range(length):
        chunk = sender.chunk([episode, endless])
        chunk.steps.values.value[:], chunk.steps.values.version[:] = value, version_of(1, 1)
        sender.append(chunk)
    assert sender.replay.metrics().get("value_bias") == pytest.approx(bias)
