"""Whether a run is intact and reproduced, who signed it, and bundles."""
