"""What the services share: messages, the bus, and the loop that drives a pure core."""
