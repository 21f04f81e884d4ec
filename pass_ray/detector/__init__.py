"""The low-resolution detector: features, an SVM, and the PLS mapping into it."""
