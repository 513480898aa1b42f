"""The outer container's command, given to ``python -c``. The keeper's source comes first on the stream, as a zip file.

So the keeper is always the runner's own version. Arguments: the file's path and size, and the guest's folder.
"""

import json
import os
import sys
import zipimport
from binascii import crc32


def main() -> None:
    path, size, guest = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    with open(path, "wb") as file:
        while size:
            size -= file.write(os.read(0, size) or sys.exit())
    settings = json.loads(zipimport.zipimporter(path).get_data("settings.json"))
    if not all(_has(f"{guest}/reachbox_guest/{name}", checksum) for name, checksum in settings["guest"].items()):
        sys.exit(settings["if_outdated"])
    sys.path += path, guest
    from reachbox.sandbox.backends.nested import entry

    entry.main(settings["shown"], settings["runner"])


def _has(path: str, checksum: int) -> bool:
    try:
        with open(path, "rb") as file:
            return crc32(file.read()) == checksum
    except OSError:
        return False


if __name__ == "__main__":
    main()
