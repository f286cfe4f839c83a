"""What the storage measures share."""
