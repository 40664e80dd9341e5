"""The Python way to write workflows: decorators whose calls build a spec."""
