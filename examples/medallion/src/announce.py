import sys

print(f"The revenue table is at version {sys.argv[1]}.")
