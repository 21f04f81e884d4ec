"""Splits, scores and intervals, with the patient as the unit."""
