"""The `{"schema", "payload"}` wrapper of Kafka Connect's JSON converter."""

from base64 import b64decode
from decimal import Decimal
from typing import Any

from headrace_model.errors import BadValue

_WRAPPER = {"schema", "payload"}
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_LARGEST_SCALE = 20_000  # PostgreSQL's is 16,383


def is_wrapped(data: Any) -> bool:
    """A user's own object may have these two fields, so the schema must look like Connect's."""
    if type(data) is not dict or data.keys() != _WRAPPER:
        return False
    schema = data["schema"]
    return schema is None or (type(schema) is dict and "type" in schema and "optional" in schema)


def unwrap(data: dict[str, Any], raw: bytes) -> Any:
    """The payload. Its decimals become text, as without the schema their scale would be lost."""
    if b'Decimal"' not in raw or data["schema"] is None:
        return data["payload"]
    try:
        return _with_decimals(data["payload"], data["schema"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise BadValue(f"The record's payload does not match its schema: {error!r}.") from None


def _with_decimals(value: Any, schema: dict[str, Any]) -> Any:
    if value is None:
        return None
    if schema.get("name") == _DECIMAL and type(value) is str:
        return _decimal(value, int(schema["parameters"]["scale"]))
    if schema.get("name") == _VARIABLE_DECIMAL:
        return _decimal(value["value"], value["scale"])
    match schema["type"]:
        case "struct":
            for field in schema["fields"]:
                if (name := field["field"]) in value:
                    value[name] = _with_decimals(value[name], field)
        case "array":
            return [_with_decimals(each, schema["items"]) for each in value]
        case "map" if type(value) is dict:
            return {key: _with_decimals(each, schema["values"]) for key, each in value.items()}
        case "map":  # whose keys are not text
            keys, values = schema["keys"], schema["values"]
            return [[_with_decimals(key, keys), _with_decimals(it, values)] for key, it in value]
    return value


def _decimal(unscaled: str, scale: int) -> str:
    if abs(scale) > _LARGEST_SCALE:
        raise ValueError(f"a decimal has the scale {scale}")
    digits = int.from_bytes(b64decode(unscaled, validate=True), signed=True)
    return f"{Decimal(f'{digits}e{-scale}'):f}"
