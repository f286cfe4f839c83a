"""One file a measure, named after it. What several of them share lives one folder up."""
