"""Backbones and feature extractors, and how a model is stored."""
