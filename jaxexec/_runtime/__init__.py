"""Scopes, the host interpreter, and the ownership of state."""
