"""Images to factor graphs, and back to labelled images."""
