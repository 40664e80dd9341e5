"""Runs every benchmark, or those named: python -m benchmarks maps files"""

import importlib
import pkgutil
import sys

import benchmarks

available = [each.name for each in pkgutil.iter_modules(benchmarks.__path__)]
missed = []
for name in sys.argv[1:] or [name for name in available if name not in ("__main__", "stage")]:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__}", flush=True)
    for finding, holds in module.measure():
        print(f"  {'ok    ' if holds else 'MISSED'}  {finding}", flush=True)
        missed += [] if holds else [finding]
sys.exit(bool(missed))
