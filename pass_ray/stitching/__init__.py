"""Stitching for a user's own training loop, and the picture that shows it."""
