"""Runs every benchmark, or those named: python -m benchmarks maps files"""

import importlib
import os
import sys

ALL = (
    "speed startup costs spread crowd backfill maps sensors shared keys joins ticks files "
    "topics history growth wide console backups"
)

# Python's default, which some shells change. Without it, each new process compiles its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

missed = []
for name in sys.argv[1:] or ALL.split():
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
    for finding, holds in module.measure():
        print(f"  {'ok    ' if holds else 'MISSED'}  {finding}", flush=True)
        missed += [] if holds else [finding]
sys.exit(bool(missed))
