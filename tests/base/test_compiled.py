import importlib
import sys

KERNEL = """
from mullzero.base.compiled import kernel
from edited.helpers import answer

@kernel
def ask():
    return answer()
"""
HELPER = """
from mullzero.base.compiled import helper

@helper
def answer():
    return {}
"""


def test_a_cached_kernel_follows_an_edit_of_its_helper(tmp_path, monkeypatch):
    (package := tmp_path / "edited").mkdir()
    (package / "kernels.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    for answer, hits in (1, 0), (1, 1), (22, 0):
        (package / "helpers.py").write_text(HELPER.format(answer))
        ask = importlib.import_module("edited.kernels").ask
        assert (ask(), ask.stats.cache_hits.total()) == (answer, hits)
        for name in ("edited", "edited.helpers", "edited.kernels"):
            del sys.modules[name]
