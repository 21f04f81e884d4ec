"""From slides and their outlines to labelled tiles."""
