"""What runs a primitive: the portable kernels, the meta device, and the tuned kernels in `cpu` and `cuda`."""
