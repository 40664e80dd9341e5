"""The back end that goes through a console, and needs no access to the bus."""
