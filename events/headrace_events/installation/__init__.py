"""One installation of Headrace on a bus, and what it keeps there."""
