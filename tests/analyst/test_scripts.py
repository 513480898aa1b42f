"""Everyday scripts work at the first try, and the reply to each that cannot names the fix.

A model wrote the 40 scripts in scripts.txt, without seeing what the sandbox has.
"""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

_, *PARTS = re.split(r"^### (.+)\n", Path(__file__).with_name("scripts.txt").read_text("utf-8"), flags=re.MULTILINE)
SCRIPTS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
NEEDS_LIBREOFFICE = "convert-memo-to-pdf"
NEEDS_TESSERACT = "read-text-in-photo"
FIXES = {
    NEEDS_TESSERACT: "the operator can install the system package tesseract-ocr",
    "pdf-pages-to-images": "`fitz` is not installed. Instead, read a PDF's text and tables with pdfplumber",
    NEEDS_LIBREOFFICE: "no command `soffice`. Instead, read or write a .docx file with python-docx",
}


@pytest.mark.timeout(600)
async def test_a_models_scripts_work_or_are_told_the_fix(conversation, uploads):
    async with conversation("memo.docx") as chat:
        found, _ = await chat.ok("run_shell", command="command -v soffice")
        tesseract, _ = await chat.ok("run_shell", command="command -v tesseract")
        (tool,) = [tool for tool in (await chat.client.list_tools()).tools if tool.name == "run_python"]
    assert tesseract["stdout"] or "tesseract" not in tool.description
    works = {NEEDS_TESSERACT} if tesseract["stdout"] else set()
    replies = {}
    for name, code in SCRIPTS.items():
        if name == NEEDS_LIBREOFFICE and found["stdout"]:
            continue  # what a system's own LibreOffice makes of it is not ours to judge
        async with conversation(*uploads) as chat:
            replies[name], _ = await chat.ok("run_python", code=code)

    failed = {name: reply for name, reply in replies.items() if reply["status"] != "ok"}
    assert len(SCRIPTS) == 40
    why = "\n".join(f"{name}: {reply['status']} {reply['stderr'][-300:]}" for name, reply in failed.items())
    assert failed.keys() == (FIXES.keys() - works) & replies.keys(), why
    for name, reply in failed.items():
        assert FIXES[name] in " ".join(reply["notes"])
