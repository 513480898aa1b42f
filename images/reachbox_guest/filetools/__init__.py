"""The file tools' side in the container. Beside the standard library, they use only pyarrow, openpyxl and xlrd."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

Answer = dict[str, Any]

NAME_IT = "pass its encoding, such as cp1252, big5 or shift_jis"


class FileToolError(Exception):
    def __init__(self, message: str, code: str = "INVALID_ARGS") -> None:
        super().__init__(message)
        self.code = code


def serve(tool: Callable[..., Answer]) -> None:
    """The arguments are one JSON object on standard input, and the answer is one on standard output."""
    args = json.load(sys.stdin)
    try:
        answer = tool(**args)
    except FileToolError as error:
        answer = _refusal(str(error), error.code)
    except FileNotFoundError:
        answer = _refusal(f"there is no file {args['path']!r}", "NOT_FOUND")
    except OSError as error:
        answer = _refusal(f"cannot use {args['path']!r}: {error.strerror or error}")
    except UnicodeEncodeError as error:
        answer = _refusal(f"{args['path']!r} is in {error.encoding}, which cannot hold {error.object[error.start]!r}")
    except UnicodeError:
        answer = _refusal(f"{args['path']!r} is not in the expected encoding; {NAME_IT}")
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False, default=str).encode(errors="replace"))


def describe(path: str) -> Answer:
    return {"path": path, "size": os.path.getsize(path)}


def _refusal(message: str, code: str = "INVALID_ARGS") -> Answer:
    return {"refusal": {"code": code, "message": message}}
