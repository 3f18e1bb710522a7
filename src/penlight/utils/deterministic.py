"""`empty` never fills its memory here, so programs find this flag off, and setting it changes nothing."""

fill_uninitialized_memory = False
