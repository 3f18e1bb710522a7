"""Where pickles look for the holder of a linear layer's weights."""
