"""The one fold from topics to what people look up. It is a cache, and derives no verdicts."""
