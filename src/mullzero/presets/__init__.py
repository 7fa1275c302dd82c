"""The shipped presets. Each holds only what differs from the defaults."""

from pathlib import Path

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
PUBLISHED = ("atari", "dmc", "dmc-pixels")
"""These are EfficientZero V2's own settings, and take nothing from the default agent."""
SUITES = {"atari-small", "dmc-small", "minatar"}
"""These serve many environments, so the recipe asks each for its spaces."""
