"""Readers, files, printing, hooks and communication between devices."""
