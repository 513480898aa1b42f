"""The staged proxy, for which loopback passes as public: a rule from the console can open no private address.

Run by the proxy's Python as: loopback_proxy.py STAGED_PROXY MAIN FOLDER
"""

import runpy
import sys
from ipaddress import ip_network

del sys.argv[0]
runpy.run_path(sys.argv[1])

from reachbox_proxy.policy import addresses  # noqa: E402

addresses._NOT_PUBLIC = tuple(set(addresses._NOT_PUBLIC) - {ip_network("127.0.0.0/8")})
runpy.run_path(sys.argv[0], run_name="__main__")
