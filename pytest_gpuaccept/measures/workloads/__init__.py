"""The parts of `checkpoint`, `model_load` and `kv_replay`."""
