"""Every message on the bus. Each mirrors the Avro schema of its name in schemas/."""
