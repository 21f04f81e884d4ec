"""Manifests: reading them from what users bring, and turning their rows into pixels."""
