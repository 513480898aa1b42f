"""The real proxy with a resolver that the test controls, so that no look-up leaves the machine.

Run by the proxy's Python as: staged_proxy.py MAIN FOLDER [FAULT]
"""

import json
import runpy
import socket
import sys
from pathlib import Path

main, folder, *fault = sys.argv[1:]
runpy.run_path(main)


def resolve(host, port, **_):
    with Path(folder, "lookups").open("a") as lookups:
        print(host, file=lookups)
    stage = json.loads(Path(folder, "stage.json").read_text())
    addresses = stage["names"].get(host, ["127.0.0.1"])
    if not addresses:
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    port = stage["ports"].get(str(port), port)
    return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port)) for address in addresses]


def crash(*_):
    raise ZeroDivisionError("text that must not be shown")


if __name__ == "__main__":
    from reachbox_proxy import server
    from reachbox_proxy.addon import Addon

    socket.getaddrinfo = resolve
    if fault == ["no-hooks"]:
        Addon.requestheaders = Addon.http_connect = None
    elif fault:
        setattr(Addon, fault[0], crash)
    server.main()
