"""Tables, plots, previews and pages."""
