"""The thresholds of this backend, and the property of the machine or of XLA that each follows from."""

VECTOR_LANES = 16  # floats in the widest vector register; narrower ones divide it
CORE_CACHE_BYTES = 1 << 20  # the level 2 cache of one core
SHARED_CACHE_BYTES = 4 << 20  # what one core can count on in the last level

# Winograd's transforms take about 3 vector operations for each channel of a tile's point, and its products save one
# for every VECTOR_LANES channels. With fewer channels the two cancel.
MIN_WINOGRAD_CHANNELS = 3 * VECTOR_LANES
MIN_WINOGRAD_TILES = 2 * VECTOR_LANES  # the rows of each product; fewer do not repay reading the larger filter
MAX_WINOGRAD_EXTRA_BYTES = 64 << 20  # by which the transformed filters of a program may exceed the plain ones

MIN_DENSE_BYTES = CORE_CACHE_BYTES  # XLA copies a smaller weight into panels without leaving the cache
MAX_DENSE_COPY_BYTES = 512 << 20  # of the transposed weights of a program
DENSE_PANEL = 2 * VECTOR_LANES  # the columns that XLA's kernels take at once; a remainder is slow
MAX_DENSE_ROWS = 4 * DENSE_PANEL  # with more rows, copying the weight costs little beside the products

MAX_DEPTHWISE_TAPS = 81  # each tap is an op for XLA to compile
MAX_STEM_PRODUCTS = 2 * VECTOR_LANES - 1  # a dot over less than two vectors is slower than a sum of products
MIN_UNFOLDED_CHANNELS = 8 * VECTOR_LANES  # from there on, copying patches out is cheap beside the dot
MAX_UNFOLDED_PIXELS = CORE_CACHE_BYTES // (32 * MIN_UNFOLDED_CHANNELS)  # their patches about fill a core's cache

MIN_SLOW_OPS = 200  # a convolutional segment of that many ops takes over a second to compile
