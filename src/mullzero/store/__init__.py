"""A run's copy in an object store. docs/formats.md has the layout."""
