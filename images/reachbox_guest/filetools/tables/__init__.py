"""``inspect_table``. It describes the very table that ``reach.read_table`` returns, since both call `reading`."""

from reachbox_guest.filetools import Answer, FileToolError, describe

SAMPLE = 5
MAX_NOTES = 20


def inspect_table(
    path: str, sheet: str | None = None, header_row: int | None = None, encoding: str | None = None
) -> Answer:
    try:
        from reachbox_guest.filetools.tables import expressions, reading
    except ModuleNotFoundError:
        message = "inspect_table needs the packages pandas and pyarrow; the operator must add them to the requirements"
        raise FileToolError(message, "UNAVAILABLE") from None

    table = reading.read(path, sheet, header_row, encoding, glance=True)
    notes = table.notes[:MAX_NOTES]
    if left_out := len(table.notes) - len(notes):
        notes.append(f"{left_out} more notes on columns are left out. Check the types of those that you use.")
    return {
        **describe(path),
        **table.about,
        "rows": table.rows,
        "columns": [{"name": column.name, "type": column.type} for column in table.columns],
        "sample": [*map(list, zip(*(column.sample(SAMPLE) for column in table.columns), strict=True))],
        "read_with": expressions.read_with(table, path, header_row),
        "notes": notes,
    }
