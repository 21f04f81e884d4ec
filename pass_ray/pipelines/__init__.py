"""The jobs. Only this package imports Ray."""
