"""Fetches a table's metadata from a catalog unparsed, for which pyiceberg has no public call."""

from typing import Any

import msgspec


def unparsed_metadata(catalog: Any, identifier: str) -> bytes | None:
    """None for a type of catalog that is not handled here."""
    match type(catalog).__name__:  # importing each class would need its own extra
        case "RestCatalog":
            return _from_rest(catalog, identifier)
        case "SqlCatalog":
            return _read(catalog, _location_in_sql(catalog, identifier))
        case "HiveCatalog":
            return _read(catalog, _location_in_hive(catalog, identifier))
    return None


def _from_rest(catalog: Any, identifier: str) -> bytes:
    from pyiceberg.catalog.rest import Endpoints

    url = catalog.url(Endpoints.load_table, **catalog._split_identifier_for_path(identifier))
    response = catalog._session.get(url)
    response.raise_for_status()
    return bytes(msgspec.json.decode(response.content, type=dict[str, msgspec.Raw])["metadata"])


def _location_in_sql(catalog: Any, identifier: str) -> str:
    from sqlalchemy import text

    namespace, _, table = identifier.rpartition(".")
    query = text(
        "select metadata_location from iceberg_tables "
        "where catalog_name = :catalog and table_namespace = :namespace and table_name = :table"
    ).bindparams(catalog=catalog.name, namespace=namespace, table=table)
    with catalog.engine.connect() as connection:
        return str(connection.execute(query).scalar_one())


def _location_in_hive(catalog: Any, identifier: str) -> str:
    names = catalog.identifier_to_database_and_table(identifier)
    with catalog._client as client:
        return str(catalog._get_hive_table(client, *names).parameters["metadata_location"])


def _read(catalog: Any, location: str) -> bytes:
    from pyiceberg.io import load_file_io

    with load_file_io(catalog.properties, location).new_input(location).open() as file:
        return bytes(file.read())
