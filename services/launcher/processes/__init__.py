"""Services as processes: forked, supervised and restarted, or alone in a container."""
