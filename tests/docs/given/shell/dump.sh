#!/bin/bash
echo "tea,$1" > orders.csv
echo "code=007" >> "$HEADRACE_VALUES"                               # always text
echo '{"rows": 12, "files": ["orders.csv"]}' >> "$HEADRACE_VALUES"  # JSON keeps its types
