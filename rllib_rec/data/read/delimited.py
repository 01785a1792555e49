"""CSV and its relatives, parsed by DuckDB."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import pyarrow as pa

from rllib_rec.config.data import Data
from rllib_rec.data.read.dialect import Dialect
from rllib_rec.data.read.files import File, database, estimate_lines, literal, scratch_copy, text_blocks
from rllib_rec.data.read.layout import Layout, find_layout
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.table import Table
from rllib_rec.errors import UserError

Blocks = Callable[[], Iterator[str]]

SCAN = """read_csv($path, delim = $delimiter, quote = $quote, escape = $quote, columns = $columns, header = false,
    auto_detect = false, hive_partitioning = false, parallel = $parallel, store_rejects = true)"""
# An empty row may have any width.
FIRST_MISFIT = """SELECT line_byte_position, csv_line, error_type FROM reject_errors
    WHERE trim(csv_line, ?) != '' ORDER BY line_byte_position, error_type DESC LIMIT 1"""
# DuckDB drops a quote that is open at the end in silence, with the rows in it. This empty row closes it badly.
LAST_LINE = '"\x1a"\n'
OPEN_QUOTE = "a double quote is not closed. Close it or remove it."


def delimited_table(file: File, head: str, settings: Data, roles: Roles) -> Table:
    if set(settings.separator or "") & set('"\r\n'):
        raise UserError("data.separator cannot hold a quote or a line break. Give what stands between fields.")
    if (detected := find_layout(head, settings.separator, roles)) is None:
        tried = f"{settings.separator!r}" if settings.separator else "any usual separator"
        raise UserError(
            f"{file} does not split into columns at {tried}. It needs {' and '.join(roles.required)} "
            f"on each line, and begins {head.strip().splitlines()[0][:60]!r}. "
            "A log's separator can be named with --set 'data.separator=;'."
        )
    dialect, layout = detected
    blocks = partial(text_blocks, file, settings.encoding, skip=layout.skip)
    return Table(
        name=str(file),
        format=f"text separated by {dialect.separator!r}",
        header=layout.header,
        sample=layout.get_sample(),
        rows=estimate_lines(file, head),
        read=partial(_read, file, blocks, dialect, layout),
        place=partial(_place, blocks, dialect, layout),
    )


def _read(file: File, blocks: Blocks, dialect: Dialect, layout: Layout, positions: list[int]) -> list[pa.ChunkedArray]:
    names = [f"c{at}" for at in range(layout.width)]
    # Many programs write tabs with no quoting, and then two stray quotes enclose the rows between them.
    whole_row = rf"'\n([^\t\n]*\t){{{min(layout.width - 1, 100)}}}'"
    swallows = " OR ".join(f"regexp_matches({name}, {whole_row})" for name in names if dialect.delimiter == "\t")
    query = f"SELECT {', '.join(names[at] for at in positions)}, {swallows or 'false'} FROM {SCAN}"
    options = {
        "delimiter": dialect.delimiter,
        "quote": dialect.quote,
        "columns": dict.fromkeys(names, "VARCHAR"),
        "parallel": True,
    }

    def text() -> Iterator[str]:
        for block in blocks():
            if '"' in block:  # Threads guess where rows begin, and a quoted line break can mislead them.
                options["parallel"] = False
            yield dialect.standardise(block)
        yield LAST_LINE

    with scratch_copy(text()) as copy, database(str(file)) as connection:
        *columns, swallowed = connection.sql(query, params=options | {"path": literal(copy)}).to_arrow_table().columns
        if misfit := connection.execute(FIRST_MISFIT, [f'{dialect.delimiter} \t\n"\x1a']).fetchone():
            start, lines, kind = misfit
            shown = lines.lstrip("\n")
            with copy.open("rb") as stream:
                line = layout.skip + 1 + stream.read(start + len(lines) - len(shown) - 1).count(b"\n")
            raise UserError(f"{file}, line {line}: {_misfit(shown, kind, dialect, layout)}")
    if (row := swallowed.index(True).as_py()) >= 0:
        raise UserError(f"{file}, {_place(blocks, dialect, layout, row)}: {OPEN_QUOTE}")
    return columns


def _misfit(text: str, kind: str, dialect: Dialect, layout: Layout) -> str:
    if "COLUMNS" not in kind:
        return OPEN_QUOTE if '"' in text else "the line is too long. Correct or remove it."
    found = sum(len(row.cells) for row in islice(dialect.rows([text]), 1))
    shown = text.splitlines()[0][:80].replace(dialect.delimiter, dialect.separator)
    return (
        f"expected {layout.width} fields separated by {dialect.separator!r} and found {found} in {shown!r}. "
        "Correct or remove the row. A value that holds the separator needs a pair of double quotes round it."
    )


def _place(blocks: Blocks, dialect: Dialect, layout: Layout, row: int) -> str:
    lines = (each.first_line for each in dialect.rows(blocks()) if len(each.cells) >= layout.width)
    return next((f"line {layout.skip + line}" for line in islice(lines, row, None)), f"row {row + 1}")
