"""Faster ways to run a network: lowering, tracing, interpreting, recording and compiling."""
