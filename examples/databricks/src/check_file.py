import csv
import sys

with open(sys.argv[1], newline="") as file:
    amounts = [float(row["amount"]) for row in csv.DictReader(file)]
if any(amount < 0 for amount in amounts):
    sys.exit(f"{sys.argv[1]} has a negative amount.")
print(f"{len(amounts)} orders are in order.")
