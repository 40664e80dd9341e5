"""The dataclasses that several of these test files pass between tasks."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path


@dataclass
class Order:
    day: date
    price: Decimal


@dataclass
class Invoice:
    day: date
    number: int


@dataclass
class Download:
    file: Path
