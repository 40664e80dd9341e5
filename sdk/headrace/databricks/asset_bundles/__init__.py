"""Asset bundles: their included files, targets and variables."""
