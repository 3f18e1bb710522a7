"""What runs a primitive: the portable NumPy kernels, the meta device, and the tuned kernels in `cpu`."""
