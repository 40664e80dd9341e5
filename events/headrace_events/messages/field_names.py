"""Suggests the field that a wrong field name was meant to be."""

from collections.abc import Collection
from difflib import get_close_matches

# What other tools call our fields.
_SYNONYMS = {
    "data": ("payload", "body", "extra"),
    "partition": ("partition_key",),
    "params": ("conf", "parameters", "job_parameters"),
    "at": ("logical_date", "logical_time", "execution_date"),
    "cursor": ("next", "offset", "page"),
}


def probably_meant(name: str, known: Collection[str]) -> str | None:
    """Only where there is little doubt, so `date` is not taken for `data`."""
    name = name.lower()
    synonyms = [field for field in known if name in _SYNONYMS.get(field, ())]
    return next(iter(synonyms or get_close_matches(name, known, n=1, cutoff=0.85)), None)
