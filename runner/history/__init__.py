"""History as one frame, and what reads it: steps, alerts and comparisons of stored runs."""
