"""What a kind of task is given in a worker, and what it gives back."""
