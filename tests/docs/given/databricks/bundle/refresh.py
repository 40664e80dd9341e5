raise RuntimeError("The sample replaces this task.")
