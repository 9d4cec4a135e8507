"""Takes a log from format 1 to format 2 in one transaction, so that a crash leaves either."""

import logging

from ampere.bus.encoding.record import PUBLISHED, Decoder, Record
from ampere.bus.storage.rows import LINK, NO_LINK, Chain, Row, checksum_of, is_readable, salts
from ampere.bus.storage.table import Table

logger = logging.getLogger("ampere")

_PAGE = 500
_SILENT_EVENTS = 100_000


def add_checksums(table: Table, mark: Record, codec: Decoder) -> None:
    """`mark` is the event that names the new format."""
    links: dict[str, bytes] = {}

    def with_checksum(row: Row, salt: bytes) -> Row:
        if not is_readable(row, codec):  # so that it stays a damaged row
            return row
        checksum = checksum_of(*row[:4], links.get(row.stream, NO_LINK), salt)
        if not row.stream.startswith((PUBLISHED, "vector:")):  # they have one event each
            links[row.stream] = checksum[:LINK]
        return row._replace(checksum=checksum)

    with table.transaction() as execute:
        if table.has_checksums(execute):  # another process was first
            return
        with table.upgrading(execute) as select:
            after = 0
            while rows := list(map(Row._make, execute(select, after, _PAGE))):
                new = list(map(with_checksum, rows, salts(len(rows))))
                table.put(execute, new, replace=True)
                if after < _SILENT_EVENTS <= (after := rows[-1].position):
                    logger.warning("upgrading the log to format 2, which takes a while")
        table.append(Chain(lambda name, _: links.get(name, NO_LINK)).rows_of([mark]), execute)
