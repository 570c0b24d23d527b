"""What takes a while to make and is kept for later runs: builds, models and kernels."""
