"""pdf2image does not look at how the command that draws the pages ended, so it would return too few in silence."""

import os
import subprocess
from collections.abc import Callable
from typing import Any


def adapt(module: Any, execute: Callable[[Any], None]) -> None:
    execute(module)
    module.Popen = _Checked


class _Checked(subprocess.Popen[bytes]):
    def __init__(self, words: list[str], **options: Any) -> None:
        super().__init__(words, **options)
        self._is_checked = "-r" in words  # and not a question about the version or the file

    def kill(self) -> None:
        self._is_checked = False  # pdf2image raises an error of its own
        super().kill()

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[bytes, bytes]:
        output, errors = super().communicate(input, timeout)
        if self._is_checked and self.returncode:
            raise RuntimeError(f"the pages were not drawn (exit code {self.returncode}). {os.fsdecode(errors).strip()}")
        return output, errors
