"""Tensors that hold integers and scales. The core knows nothing of them, and `ao` builds layers on them."""
