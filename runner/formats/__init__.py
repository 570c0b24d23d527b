"""Other tools' result files: one reader a format."""
