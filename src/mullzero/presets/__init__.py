"""The shipped presets, each of which holds only what differs from the defaults, and agents."""

from pathlib import Path

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("[a-z]*.yaml"))}
SHARED = {"_paper": Path(__file__).with_name("_paper.yaml")}
"""What several presets start from. It names no environment."""
FOLLOW_SPACES = {"atari-small", "dmc-small", "minatar", "pendulum"}
"""These get the rules for their environment. The others get those for a few discrete actions."""
OF_THE_PAPER = {"atari", "dmc", "dmc-pixels"}
"""These fix the updates and the size of the network."""
TRAINED = {"connect-four": Path(__file__).with_name("connect-four.safetensors")}
"""The shipped agents. This one is the export of:

    mullzero train openspiel/connect_four budget.env_steps=420000
"""
