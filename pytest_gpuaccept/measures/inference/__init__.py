"""The parts of the `inference` measure: its keys, its load, and the reading of its evidence."""
