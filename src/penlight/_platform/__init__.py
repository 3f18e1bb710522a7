"""All that differs between systems: limits, forks and shared memory."""
