"""What the parent and a worker must spell alike."""

# Set for a worker that is going to use ONNX Runtime, which it then imports while the parent is busy.
PRELOAD_VARIABLE = "FUSEWATCH_PRELOAD"


class CannotStartError(Exception):
    """The side is not what its build and variant say, whatever the model. The parent knows it by its name."""
