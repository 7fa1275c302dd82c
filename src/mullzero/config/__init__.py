"""Typed, closed and frozen settings: one section for each component."""

from mullzero.config.loading import load_config
from mullzero.config.schema import Config

__all__ = ["Config", "load_config"]
