"""What the pages show, worked out from plain data. Nothing here reads or waits."""
