"""vmap and forward mode. `_dispatch/levels.py` says what a level is."""
