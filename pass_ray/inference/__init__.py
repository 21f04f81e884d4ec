"""Applying a saved model to patches and slides."""
