import pytest

from mullzero.base.numbers import figure
from mullzero.rpc.status import headline
from mullzero.v1 import param_server_pb2 as pb


@pytest.mark.parametrize(
    ("number", "text"), [(0.70491, "0.7049"), (-142.24, "-142.2"), (500, "500"), (42_417, "42420")]
)
def test_a_figure_is_rounded_and_written_out(number, text):
    assert figure(number) == text


def test_the_progress_line_writes_out_large_returns():
    status = pb.WatchStatusResponse(train_return=11_500, eval_return=42_400, best_return=52_000)
    assert headline(status).endswith("training return 11500  eval 42400 (best 52000)")
