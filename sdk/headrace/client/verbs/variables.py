"""Variables, which all tasks and templates can read."""

from typing import Any

import msgspec

from headrace.client.audit import action
from headrace.client.verb_decorator import VerbGroup, composite, verb
from headrace_events.messages.operations import VariableSet
from headrace_model import limits
from headrace_model.errors import NotFound, suggest
from headrace_model.names import require_name
from headrace_model.values import to_json


class VariableVerbs(VerbGroup):
    @verb("GET", "/variables", all_projects=True, operation="list_variables")
    async def variables(self) -> dict[str, Any]:
        """The values that all tasks and templates can read."""
        return await (await self._bus.connect()).installation.variables.current()

    @composite
    async def set_variable(self, name: str, value: Any) -> None:
        """For all tasks and templates. Not for secrets: it is stored on the bus."""
        # Checked before it is sent, as JSON would silently turn a date into text, or NaN into null.
        await self._set_variable(name, msgspec.json.decode(_as_json(name, value)))

    @verb("PUT", "/variables/{name}", role="operator", all_projects=True, body="Variable")
    async def _set_variable(self, name: str, value: Any) -> None:
        """Set a variable. Not for secrets."""
        json = _as_json(name, value)
        change = VariableSet(require_name("variable", name).lower(), json)
        installation, _ = await self._bus.connect()
        await installation.publish(change, action("set variable", change.name))

    @verb("DELETE", "/variables/{name}", role="operator", all_projects=True)
    async def delete_variable(self, name: str) -> None:
        """Delete a variable."""
        if (key := name.lower()) not in (known := await self.variables()):
            raise NotFound(f"No variable {name!r} is set. {suggest(name, known)}")
        installation, _ = await self._bus.connect()
        await installation.publish(VariableSet(key), action("delete variable", key))


def _as_json(name: str, value: Any) -> str:
    return to_json(value, f"The variable {name!r}", limits.INLINE_BYTES).decode()
