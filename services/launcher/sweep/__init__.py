"""A sweep's runs, shared out among its processes."""
