"""Reading a `Topic`: its position, its losses, and when to stop. Start at topic_records.py."""
