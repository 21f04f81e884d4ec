"""Learning and scoring. Nothing here needs Ray."""
