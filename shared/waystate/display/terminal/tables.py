"""Tables for a terminal, with every cell as plain text."""

from rich.table import Column, Table
from rich.text import Text

from waystate.display.sheets import Sheet
from waystate.system.terminal import printable


def drawn(sheet: Sheet) -> Table:
    rows = plain_table(*sheet.headers)
    for row in sheet.rows:
        rows.add_row(*cells(*row))
    return rows


def plain_table(*headers: str) -> Table:
    # An id that is cut cannot be told from its neighbours, or typed.
    columns = [Column(header, overflow="fold") for header in cells(*headers)]
    return Table(*columns, box=None, header_style="bold", pad_edge=False)


def cells(*values: object) -> list[Text]:
    return [Text(printable(str(value))) for value in values]
