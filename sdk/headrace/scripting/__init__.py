"""Running scripts, wheels and notebooks, with what Databricks gives them."""

# In a parameter, this stands for the project's files, which are in another folder on each runner.
FILES = "{{workspace.file_path}}"
# In an unpacked bundle, this file has the checksum of each of the others.
CHECKSUMS = ".checksums"
