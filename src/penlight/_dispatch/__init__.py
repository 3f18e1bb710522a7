"""What an op is: its signature, rule, kernels and derivatives, and who may intercept it."""
