"""The IR, the kinds of value, and what a rule is. Every other layer builds on it."""
