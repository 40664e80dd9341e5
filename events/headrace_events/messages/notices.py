"""What the notifier tells itself, on notifier-inbox."""
