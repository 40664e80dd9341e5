"""The TableUpdate trigger."""

from headrace.authoring.triggers import Trigger


class TableUpdate(Trigger):
    pass
