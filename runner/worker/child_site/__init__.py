"""The folder that a watched worker puts first on the PYTHONPATH of its children."""
