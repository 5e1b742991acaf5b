"""The CPU backend whose kernels are C++. XLA still runs each segment, and calls them through its FFI."""
