"""Dtypes, devices, storages and tensors, and the state that ops read."""
