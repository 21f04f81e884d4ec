"""Starting or joining Ray, and running tasks on it."""
