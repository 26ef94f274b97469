"""Generated pages and PDFs of any size."""

import random
from collections.abc import Sequence

from benchmarks.harness.texts import sentence

_FONT = "/Font << /F1 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"


def sentences(count: int, seed: int) -> list[str]:
    chance = random.Random(seed)
    return [sentence(chance, 14) for _ in range(count)]


def web_page(sections: int) -> bytes:
    """About 2 kB a section, with prose, links, a list and a table."""
    parts = []
    for number in range(sections):
        lines = sentences(18, number)
        rows = "".join(f"<tr><td>{number}.{row}</td><td>{lines[row]}</td></tr>" for row in range(3))
        parts.append(
            f"<section><h2>Part {number}</h2><p>{' '.join(lines[3:9])} <a href='/part/{number}'>More</a></p>"
            f"<p>{' '.join(lines[9:15])}</p><ul><li>{'</li><li>'.join(lines[15:])}</li></ul>"
            f"<table><tr><th>Item</th><th>Note</th></tr>{rows}</table></section>"
        )
    return f"<html><title>Report</title><body><article>{''.join(parts)}</article></body></html>".encode()


def report_pdf(pages: int) -> bytes:
    return pdf([text_page(sentences(45, number)) for number in range(pages)])


def text_page(lines: Sequence[str]) -> str:
    return "BT /F1 10 Tf 15 TL 40 760 Td " + " ".join(f"({line}) Tj T*" for line in lines) + " ET"


def pdf(pages: Sequence[str], trailer: str = "") -> bytes:
    """A PDF from the content stream of each page."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 612 792] >>",
        "<< /Title (Annual report) /CreationDate (D:20250314120000Z) >>",
    ]
    for page in pages:
        contents = f"/Contents {len(objects) + 2} 0 R"
        objects.append(f"<< /Type /Page /Parent 2 0 R /Resources << {_FONT} >> {contents} >>")
        objects.append(f"<< /Length {len(page)} >>\nstream\n{page}\nendstream")
    file, table = bytearray(b"%PDF-1.4\n"), ["0000000000 65535 f \n"]
    for number, body in enumerate(objects, 1):
        table.append(f"{len(file):010} 00000 n \n")
        file += f"{number} 0 obj\n{body}\nendobj\n".encode()
    entries = f"/Size {len(table)} /Root 1 0 R /Info 3 0 R {trailer}"
    end = f"trailer\n<< {entries} >>\nstartxref\n{len(file)}\n%%EOF\n"
    return bytes(file) + f"xref\n0 {len(table)}\n{''.join(table)}{end}".encode()
