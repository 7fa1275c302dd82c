"""The shipped presets. Each holds only what differs from the defaults."""

from pathlib import Path

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("[a-z]*.yaml"))}
SHARED = {"_paper": Path(__file__).with_name("_paper.yaml")}
"""What several presets start from. It names no environment."""
SUITES = {"atari-small", "dmc-small", "minatar"}
"""These serve many environments, and follow the spaces of each. The others are used as they are."""
