"""The thresholds of this backend, and the property of the machine or of XLA that each follows from."""

VECTOR_LANES = 16  # floats in the widest vector register; narrower ones divide it
CORE_CACHE_BYTES = 1 << 20  # the level 2 cache of one core

MAX_DEPTHWISE_TAPS = 81  # each tap is an op for XLA to compile
MAX_STEM_PRODUCTS = 2 * VECTOR_LANES - 1  # a dot over less than two vectors is slower than a sum of products
MIN_UNFOLDED_CHANNELS = 8 * VECTOR_LANES  # from there on, copying patches out is cheap beside the dot
MAX_UNFOLDED_PIXELS = CORE_CACHE_BYTES // (32 * MIN_UNFOLDED_CHANNELS)  # their patches about fill a core's cache

MIN_SLOW_OPS = 200  # a convolutional segment of that many ops takes over a second to compile
