"""Reads ONNX models and edits their graphs. It knows nothing of cases, fusion or measuring."""
