"""Typed, closed and frozen settings: one section for each component."""
