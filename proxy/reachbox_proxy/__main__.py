"""Run as a file by the proxy's own Python. It loads this package, and nothing else of the host's environment."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

spec = PathFinder.find_spec("reachbox_proxy", [str(Path(__file__).parent.parent)])
assert spec
sys.modules[spec.name] = module_from_spec(spec)

if __name__ == "__main__":
    from reachbox_proxy.server import main

    main()
