"""What every report shares: pages, drawing and the progress bar."""
