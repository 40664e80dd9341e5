"""Running scripts, wheels and notebooks, with what Databricks gives them."""

import re

# In a parameter, this stands for the project's files, which are in another folder on each runner.
FILES = "{{workspace.file_path}}"
# In an unpacked bundle, this file has the checksum of each of the others.
CHECKSUMS = ".checksums"
# In a job's environment variable, this stands for a secret, by its scope and key.
SECRET_REFERENCE = re.compile(r"\{\{\s*secrets/([^/{}]+)/([^{}]+?)\s*\}\}")
