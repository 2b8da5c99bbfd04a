"""What calamine does not report of an xlsx sheet: number formats and uncomputed formulas."""

import io
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from chainrule.errors import InvalidInput

# Excel's built-in percentage and currency formats, by their ids.
_BUILT_IN = {"9": "0%", "10": "0.00%"} | dict.fromkeys(("5", "6", "7", "8"), "$0")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].')
_REFERENCE = re.compile(r"([A-Z]+)(\d+)")


class NumberFormat(NamedTuple):
    """The parts of a number format that add meaning: a unit, or leading zeros."""

    # The number is padded with leading zeros to this many digits.
    digits: int
    unit: str
    # 100 for a percentage, which is stored as a fraction, and otherwise 1.
    factor: int

    def cell(self, number: float) -> Any:
        """[number, unit] if there is a unit, and otherwise zero-padded text such as "02134"."""
        if self.unit:
            return [float(f"{number * self.factor:.15g}"), self.unit]
        return f"{int(number):0{self.digits}}" if number >= 0 and number % 1 == 0 else number


def _parse_format(code: str) -> NumberFormat | None:
    """Parse a format code such as `0.00%`. Returns None if it adds no meaning to the number."""
    code = code.partition(";")[0]
    bare = _LITERAL.sub("", code)
    text = "".join(map("".join, _LITERAL.findall(code))) + re.sub(r"[^$€£¥₹%]", "", bare)
    unit = re.sub(r"[\s()+-]", "", text)
    # Commas after the digits scale the number to thousands or millions. The unit then applies to
    # the scaled number, not the stored one, so such formats are ignored.
    is_plain = re.search(r"[0#]|General", bare) and not re.search(r"[0#],+(?![0#?])", bare)
    if is_plain and re.fullmatch(r"[$€£¥₹%]|°?[^\W\d_]{1,12}(/[^\W\d_]{1,4})?[23]?", unit):
        return NumberFormat(0, unit, 100 if "%" in bare else 1)
    return NumberFormat(len(code), "", 1) if re.fullmatch("00+", code) else None


def _root(archive: ZipFile, name: str) -> ElementTree.Element:
    is_there = name in archive.namelist()
    return ElementTree.fromstring(archive.read(name)) if is_there else ElementTree.Element("none")


def _formats_by_style(archive: ZipFile) -> dict[str, NumberFormat]:
    styles = _root(archive, "xl/styles.xml")
    custom_codes = {
        each.get("numFmtId"): each.get("formatCode") for each in styles.iterfind("*/{*}numFmt")
    }
    ids = (style.get("numFmtId", "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    found = (_parse_format(custom_codes.get(each) or _BUILT_IN.get(each, "")) for each in ids)
    return {
        str(number): number_format for number, number_format in enumerate(found) if number_format
    }


def _sheet_xml(archive: ZipFile, workbook: ElementTree.Element, name: str) -> bytes:
    sheet = next(each for each in workbook.iterfind("*/{*}sheet") if each.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = _root(archive, "xl/_rels/workbook.xml.rels")
    target = next(each.get("Target", "") for each in links if each.get("Id") == link)
    return archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))


def _cells(xml: bytes) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Each cell with its row and column, counted from 0.

    A row or a cell that does not state its position follows the previous one.
    """
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                place = _REFERENCE.fullmatch(cell.get("r", ""))
                column = _column_number(place[1]) if place else column + 1
                yield row, column, cell
            element.clear()


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1])) - 1


def formatted_cells(archive: ZipFile, name: str) -> dict[tuple[int, int], NumberFormat]:
    """The number formats that add meaning, by (row, column).

    Raises InvalidInput if the sheet has formulas without stored values.
    """
    workbook, formats = _root(archive, "xl/workbook.xml"), _formats_by_style(archive)
    xml, found = _sheet_xml(archive, workbook, name), {}
    # For each distinct stored result of a numeric formula, the first cell that has it.
    results: dict[str, str] = {}
    for row, column, cell in _cells(xml) if formats or _FORMULA.search(xml) else ():
        if number_format := formats.get(cell.get("s", "")):
            found[row, column] = number_format
        if cell.find("{*}f") is not None and cell.get("t", "n") == "n":
            results.setdefault(cell.findtext("{*}v") or "", cell.get("r") or f"in row {row + 1}")
    # Some libraries write 0 for every formula, and ask the spreadsheet to compute them.
    awaits_recalculation = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    if place := results.get("") or (
        awaits_recalculation and list(results) == ["0"] and results["0"]
    ):
        raise InvalidInput(
            f"The cell {place} holds a formula with no stored value, as happens when a program "
            "writes a workbook. Open the file in a spreadsheet and save it, or write the values.",
            code="formula_without_value",
        )
    return found
