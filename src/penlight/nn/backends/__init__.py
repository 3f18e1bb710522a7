"""Only what pickles of early releases name."""
