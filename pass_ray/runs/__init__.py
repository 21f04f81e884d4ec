"""A job's OUT: its record, its lock, and resuming it."""
