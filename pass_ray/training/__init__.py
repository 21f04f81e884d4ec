"""Training a patch classifier, and comparing trainings."""
