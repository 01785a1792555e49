import io
import zipfile
from datetime import datetime, timedelta
from xml.sax.saxutils import escape

from rllib_rec.config import Config
from rllib_rec.config.data import Data
from rllib_rec.data.inspection import inspect_log
from rllib_rec.data.likes import logged_events
from rllib_rec.data.sources import load_log


def inspect_data(settings, frame=None):
    return inspect_log(Config(data=settings), frame)


def write_file(directory, content, name="log.csv", **settings):
    """Return the settings that read the file."""
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Data(source=str(directory / name), **settings)


def read_rows(settings):
    """Return (user, item, liked) for each row, by user and time."""
    log = load_log(settings)
    users, items = log.users["user"].take(log.user), log.items["item"].take(log.item)
    return list(zip(users.to_pylist(), items.to_pylist(), logged_events(log, settings).liked.tolist(), strict=True))


def make_workbook(sheets, hidden=(), merged=""):
    """Return a minimal .xlsx file. `sheets` maps names to rows, and `merged` is a range such as A2:A3."""

    def format_cell(reference, value):
        if isinstance(value, datetime):
            return f'<c r="{reference}" s="1"><v>{(value - datetime(1899, 12, 30)) / timedelta(days=1)}</v></c>'
        if not isinstance(value, str):
            return "" if value is None else f'<c r="{reference}"><v>{value}</v></c>'
        if value.startswith("#"):
            return f'<c r="{reference}" t="e"><v>{value}</v></c>'
        return f'<c r="{reference}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'

    namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' if merged else ""
    files, entries, relations = {}, "", ""
    for index, (name, rows) in enumerate(sheets.items(), 1):
        data = "".join(
            f'<row r="{number}">{"".join(format_cell(f"{chr(65 + c)}{number}", v) for c, v in enumerate(row))}</row>'
            for number, row in enumerate(rows, 1)
        )
        files[f"xl/worksheets/{index}.xml"] = f"<worksheet><sheetData>{data}</sheetData>{merges}</worksheet>"
        state = "hidden" if name in hidden else "visible"
        entries += f'<sheet name="{name}" sheetId="{index}" state="{state}" r:id="r{index}"/>'
        relations += f'<Relationship Id="r{index}" Type="{namespace}/worksheet" Target="worksheets/{index}.xml"/>'
    document = f'<Relationship Id="r" Type="{namespace}/officeDocument" Target="xl/workbook.xml"/>'
    return make_zip(
        files
        | {
            "_rels/.rels": f"<Relationships>{document}</Relationships>",
            "xl/workbook.xml": f'<workbook xmlns:r="{namespace}"><sheets>{entries}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{relations}</Relationships>",
            "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>',
        }
    )


def make_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
