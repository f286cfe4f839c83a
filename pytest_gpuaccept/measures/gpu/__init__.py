"""What the GPU measures share."""
