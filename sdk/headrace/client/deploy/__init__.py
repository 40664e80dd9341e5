"""The steps of a deploy, from a folder or repository to a record on the bus."""
