"""What a serving process tells of itself: health, metrics, traces and errors."""
