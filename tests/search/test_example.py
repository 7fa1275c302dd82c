import runpy
from pathlib import Path


def test_the_example_finds_the_winning_moves():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "search.py"))
    assert (example["result"].action + 1).tolist() == (example["piles"] % 4).tolist()
