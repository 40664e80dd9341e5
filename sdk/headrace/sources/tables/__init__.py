"""TableUpdate: watching Delta, Iceberg and SQL tables for changes to their rows."""
