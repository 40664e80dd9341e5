"""The built-in trigger sources, each with its constructor and the code that reads it."""
