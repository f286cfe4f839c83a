"""What a measure is, and what several of them share. The measures themselves are in `catalog`."""
