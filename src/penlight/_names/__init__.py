"""How a namespace finds what it has not loaded, and answers for what it lacks."""
