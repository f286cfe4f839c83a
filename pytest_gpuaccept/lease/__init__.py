"""The one model of many runs over time: which attempt counts, and what is owed."""
