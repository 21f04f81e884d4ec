"""The libraries that give a slide's geometry and pixels."""
