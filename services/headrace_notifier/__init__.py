"""The notifier: it turns status events into e-mail, chat messages and pages."""
