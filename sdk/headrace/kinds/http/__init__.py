"""HTTP requests: sending one, and polling until one succeeds."""
