"""Anchors, boxes, regions of interest and suppression."""
