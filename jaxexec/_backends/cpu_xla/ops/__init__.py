"""The ops that this backend's passes insert. No program names them."""
