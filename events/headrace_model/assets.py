"""What is declared of an asset, and how several declarations of one asset add up."""

from collections.abc import Iterable
from datetime import timedelta

from msgspec import Struct

from headrace_model.durations import describe_duration
from headrace_model.errors import DefinitionError
from headrace_model.periods import Calendar


class Declaration(Struct, frozen=True, omit_defaults=True):
    name: str
    calendar: Calendar | None = None
    max_age: timedelta | None = None

    def __str__(self) -> str:
        options = [repr(self.name)]
        if self.calendar:
            options += [f"period={self.calendar.kind!r}", f"timezone={self.calendar.timezone!r}"]
        if self.max_age:
            options.append(f"max_age={describe_duration(self.max_age)!r}")
        return f"Asset({', '.join(options)})"


def merge(declarations: Iterable[tuple[Declaration, str | None]]) -> dict[str, Declaration]:
    """By name, from each with where it was made. What one leaves out, another may give."""
    merged: dict[str, Declaration] = {}
    seen: dict[str, dict[Declaration, str | None]] = {}
    for new, where in declarations:
        for old, old_where in seen.setdefault(new.name, {}).items():
            pairs = ((old.calendar, new.calendar), (old.max_age, new.max_age))
            if any(one and other and one != other for one, other in pairs):
                raise DefinitionError(
                    f"An asset is declared in two ways: {_placed(old, old_where)}, and "
                    f"{_placed(new, where)}. Keep one declaration, and elsewhere write only "
                    f"Asset({new.name!r}), which follows it."
                )
        seen[new.name].setdefault(new, where)
        old = merged.get(new.name, new)
        merged[new.name] = Declaration(
            new.name, old.calendar or new.calendar, old.max_age or new.max_age
        )
    return dict(sorted(merged.items()))


def _placed(declaration: Declaration, where: str | None) -> str:
    return f"{declaration} in {where}" if where else str(declaration)
