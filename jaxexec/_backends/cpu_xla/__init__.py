"""The CPU, through XLA's own kernels: rewrites into the forms that those run fastest."""
