"""Sandboxed Jinja templates: checked at load time, rendered on a runner."""
