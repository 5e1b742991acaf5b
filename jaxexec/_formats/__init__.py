"""Files into IR. This is the only layer that knows a file format or a Paddle version."""
