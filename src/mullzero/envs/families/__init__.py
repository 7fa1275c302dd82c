"""From an id to an environment: loading, and an adapter for each family of benchmarks."""
