"""The trigger service: it turns ticks, files, tables, assets and run ends into runs."""
