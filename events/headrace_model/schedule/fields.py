"""The syntax that all cron fields share: lists of values, ranges and steps.

croniter is given plain lists of numbers. Left to read the text, it takes `9-9` for every value,
miscounts steps that wrap around, refuses `/20`, and does not say which field is at fault.
"""

from dataclasses import dataclass

from headrace_model.errors import DefinitionError


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()  # for the values from `low` up
    cycle: int | None = None  # how many values until they repeat; None if they never do
    limits_step: bool = False

    def values(self, text: str) -> list[int]:
        """Every value that a field such as `1,10-40/15` selects."""
        return sorted({value for term in text.split(",") for value in self._expand(term)})

    def value(self, text: str) -> int:
        if text in self.names:
            return self.low + self.names.index(text)
        number = whole_number(text)
        if number is None or not self.low <= number <= self.high:
            cause = f"{text!r} is not allowed" if text else "a value is missing"
            by_name = f", or {self.names[0]} to {self.names[-1]}" if self.names else ""
            raise self.error(f"{cause}. Use {self.low} to {self.high}{by_name}.")
        return number

    def error(self, problem: str) -> DefinitionError:
        return DefinitionError(f"in the {self.name} field, {problem}")

    def _expand(self, term: str) -> list[int]:
        span, slash, step_text = term.partition("/")
        if span == "*" or (slash and not span):
            first, last = self.low, self.high
        else:
            start, dash, end = span.partition("-")
            first = self.value(start)
            last = self.value(end) if dash else self.high if slash else first
        step = self._step(step_text) if slash else 1

        if first <= last:
            return list(range(first, last + 1, step))
        if self.cycle is None:
            raise self.error(f"{span!r} runs backwards. Write {last}-{first}.")
        unwrapped = range(first, last + self.cycle + 1, step)
        return [self.low + (value - self.low) % self.cycle for value in unwrapped]

    def _step(self, text: str) -> int:
        step = whole_number(text)
        if not step:
            raise self.error(f"{text!r} is not a step. Follow '/' with a number, 1 or more.")
        if self.limits_step and step > self.high:
            raise self.error(
                f"a step of {step} is too long. Use at most {self.high}, "
                "or Every(...) for an even interval."
            )
        return step


def whole_number(text: str) -> int | None:
    """Stricter than `int`, which also takes signs, underscores and other scripts' digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None
