"""The steps of optimizers. `optim` loads them."""
