"""Messages between a parent and one worker: over its link, and through reusable slabs."""
