"""The parts of pruning, which `client/pruning.py` puts together."""
