"""The back end that reads topics and publishes to them, as any other program could."""
