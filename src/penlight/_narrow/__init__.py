"""Tensors of float8 and complex32: wrappers over integers that hold their bits."""
