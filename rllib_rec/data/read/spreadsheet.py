"""Excel and OpenDocument workbooks, parsed by calamine."""

import re
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from rllib_rec.data.read.dialect import Row
from rllib_rec.data.read.files import File, reading
from rllib_rec.data.read.layout import Layout, find_header
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.table import Table
from rllib_rec.errors import UserError


@dataclass(frozen=True)
class Sheet:
    name: str
    layout: Layout
    rows: list[list]
    """The rows below the header."""


def open_spreadsheet(file: File, sheet_names: list[str] | None, roles: Roles) -> Table:
    """Concatenate the sheets in `sheet_names`. If it is None, exactly one visible sheet may hold the table."""
    sheets, all_names = _load_sheets(file, sheet_names, roles)
    if not sheets:
        raise UserError(f"{file} has no sheet with a table. It needs rows with {' and '.join(roles.required)}.")
    if sheet_names is None:
        sheets = [_select_sheet(file, sheets, roles)]
    layout = sheets[0].layout
    for sheet in sheets[1:]:
        if sheet.layout.width != layout.width or sheet.layout.header not in (layout.header, None):
            raise UserError(
                f"{file}: sheets {sheets[0].name!r} and {sheet.name!r} have different columns. "
                "List only sheets with the same header in data.sheets."
            )

    def read_columns(indices: list[int]) -> list[pa.ChunkedArray]:
        return [
            pa.chunked_array([[_format_cell(row[index]) for row in sheet.rows] for sheet in sheets], pa.string())
            for index in indices
        ]

    def locate_row(index: int) -> str:
        rows = ((sheet, offset) for sheet in sheets for offset in range(len(sheet.rows)))
        sheet, offset = next(islice(rows, index, None))
        return f"sheet {sheet.name!r}, row {sheet.layout.skip + offset + 1}"

    description = f"spreadsheet, {len(sheets)} of {len(all_names)} sheets: {', '.join(sheet.name for sheet in sheets)}"
    row_count = sum(len(sheet.rows) for sheet in sheets)
    return Table(str(file), description, layout.header, layout.get_sample(), row_count, read_columns, locate_row)


def _load_sheets(file: File, sheet_names: list[str] | None, roles: Roles) -> tuple[list[Sheet], list[str]]:
    """Return the named or visible sheets that hold a table, and the names of all sheets."""
    try:
        with reading(file), file.open("rb") as stream, load_workbook(stream) as workbook:
            all_names = workbook.sheet_names
            # data.sheets also reaches split.test, whose workbook may have a single sheet of another name.
            selected = list(dict.fromkeys(sheet_names or [])) if len(all_names) > 1 else []
            visible = [
                metadata.name
                for metadata in workbook.sheets_metadata
                if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
            ]
            has_merges = file.suffix.lower() != ".ods"  # calamine cannot read the merged ranges of that format.
            sheets = {
                name: sheet
                for name in selected or visible
                if name in all_names and (sheet := _parse_sheet(workbook, name, has_merges, roles))
            }
    except CalamineError as error:
        raise UserError(f"Cannot read {file} as a spreadsheet: {error}. Save it again as .xlsx or .csv.") from error
    if missing := [name for name in selected if name not in sheets]:
        raise UserError(f"{file} has no table in sheet {missing[0]!r} of data.sheets. Its sheets are {all_names}.")
    return list(sheets.values()), all_names


def _parse_sheet(workbook: CalamineWorkbook, name: str, has_merges: bool, roles: Roles) -> Sheet | None:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
    rows: list[list] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A merged range stores its value in the first cell only.
    for (first_row, column), (last_row, _) in (has_merges and sheet.merged_cell_ranges) or []:
        for row in rows[first_row + 1 : last_row + 1]:
            row[column : column + 1] = rows[first_row][column : column + 1]
    text_rows = (Row(number, number, list(map(_format_cell, row))) for number, row in enumerate(rows, 1))
    layout = find_header(text_rows, roles)
    return None if layout is None else Sheet(name, layout, rows[layout.skip :])


def _select_sheet(file: File, sheets: list[Sheet], roles: Roles) -> Sheet:
    candidates = [sheet for sheet in sheets if roles.is_header(sheet.layout.header or [])] or sheets
    if "user" not in roles.required:  # The items may share a workbook with the log.
        candidates = [
            sheet for sheet in candidates if not roles.matches("user", sheet.layout.header or [])
        ] or candidates
    # A table that exceeds the row limit of a sheet continues in the next, possibly without a header.
    names = [sheet.name for sheet in candidates]
    for sheet in sheets:
        has_digits = any(re.search(r"\d", cell) for row in sheet.layout.rows for cell in row)
        is_continuation = sheet.layout.header is None and sheet.layout.width == candidates[0].layout.width
        if is_continuation and has_digits and sheet.name not in names:
            names.append(sheet.name)
    if len(names) > 1:
        raise UserError(
            f"{file} has more than one sheet that could hold the table. Save the right one as a file of its own or, "
            f"for a log, list those to concatenate: --set 'data.sheets=[{', '.join(names)}]'."
        )
    return candidates[0]


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # A spreadsheet keeps 15 digits. Longer ids become exponents, which are rejected.
    return value.value if isinstance(value, CellError) else str(value).strip()
