"""Cuts a model down to the smallest graph that shows its fault, and writes a bug report around that."""
