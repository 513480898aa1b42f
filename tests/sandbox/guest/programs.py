"""Ordinary programs, each of which must behave in a container as it does under `python main.py`."""

import re
from pathlib import Path

# Those in corpus/, where a line of `### NAME` starts each.
CORPUS = {
    f"{path.stem}/{name}": code
    for path in sorted(Path(__file__).with_name("corpus").glob("*.txt"))
    for name, code in re.findall(r"(?ms)^### (\S+)\n(.*?)(?=^### |\Z)", path.read_text(encoding="utf-8"))
}

STANDARD = {
    "dunders": "import sys, os\nprint(__name__, os.path.basename(__file__), __doc__, __spec__, __package__, sys.argv)\n"
    "print(sorted(globals()), os.path.isabs(__file__), sys.path[0] == os.getcwd(), os.listdir())",
    "docstring": '"""Usage."""\nprint(__doc__)\nx: int = 1\nprint(__annotations__)',
    "reads-itself": "import inspect\ndef f():\n    return 1\nprint(inspect.getsource(f), open(__file__).read())",
    "bom-and-crlf": "\ufeffx = '''a\r\nb'''\r\nprint(repr(x))\r\n",
    "latin-1": b"# coding: latin-1\nprint('\xe9')\n",
    "syntax-error": "print('never')\nx = (1,\n",
    "late-syntax-error": "print('never')\nreturn 1",
    "final-yield": "print('never')\n(yield)",
    "indentation": "if True:\nprint(1)",
    "exception": "def share(n):\n    return 1 / n\nshare(0)",
    "chained": "try:\n    {}['k']\nexcept KeyError as e:\n    raise ValueError('v') from e",
    "group": "raise ExceptionGroup('many', [ValueError(1), TypeError(2)])",
    "name-suggestion": "total = 1\nprint(totl)",
    "assertion": "assert 1 == 2, 'no'",
    "recursion": "def f(n): return n and f(n - 1) + 1\nprint(f(960))\ntry: f(5000)\nexcept RecursionError: print('deep')",
    "exit-code": "import sys\nsys.exit(3)",
    "exit-text": "import sys\nsys.exit('gave up')",
    "exit-large": "raise SystemExit(258)",
    "exit-negative": "raise SystemExit(-1)",
    "exit-true": "exit(True)",
    "quit": "print('a'); quit()",
    "hard-exit": "import os\nprint('a', flush=True); os._exit(4)",
    "abort": "import os\nos.abort()",
    "segfault": "import ctypes\nctypes.string_at(0)",
    "sigterm": "import os, signal, time\nos.kill(os.getpid(), signal.SIGTERM); time.sleep(5)",
    "keyboard-interrupt": "raise KeyboardInterrupt",
    "sigint-caught": "import signal\ntry: signal.raise_signal(signal.SIGINT)\nexcept KeyboardInterrupt: print('caught')",
    "alarm": "import signal, time\ndef ring(*_): raise TimeoutError\nsignal.signal(signal.SIGALRM, ring)\n"
    "signal.setitimer(signal.ITIMER_REAL, 0.01)\ntry: time.sleep(5)\nexcept TimeoutError: print('rang')",
    "excepthook": "import sys\nsys.excepthook = lambda kind, error, tb: print('hook', error, tb.tb_lineno)\n1 / 0",
    "warning": "import warnings\nwarnings.warn('old', DeprecationWarning)\nwarnings.warn('careful')",
    "syntax-warning": "x = 1\nprint(x is 1)",
    "atexit-and-threads": "import atexit, threading, time\natexit.register(print, 'exit')\n"
    "threading.Thread(target=lambda: (time.sleep(0.1), print('thread'))).start()\n1 / 0",
    "daemon-thread": "import threading, time\nn = 0\ndef spin():\n    global n\n    while True: n += 1; time.sleep(0)\n"
    "threading.Thread(target=spin, daemon=True).start()\nprint('end')",
    "thread-pool-left-open": "from concurrent.futures import ThreadPoolExecutor\nimport time\n"
    "ThreadPoolExecutor().submit(lambda: (time.sleep(0.1), print('late')))",
    "process-pool": "from concurrent.futures import ProcessPoolExecutor\ndef sq(n): return n * n\n"
    "if __name__ == '__main__':\n    with ProcessPoolExecutor(2) as pool: print([*pool.map(sq, range(4))])",
    "start-methods": "import multiprocessing as mp\ndef double(n): return 2 * n\nif __name__ == '__main__':\n"
    "    for how in ('fork', 'spawn', 'forkserver'):\n        with mp.get_context(how).Pool(2) as p: print(p.map(double, [1, 2]))",
    "process-not-joined": "import multiprocessing as mp, time\ndef work(): time.sleep(0.1); print('child')\n"
    "if __name__ == '__main__': mp.Process(target=work).start()",
    "shared-memory": "from multiprocessing import Manager, shared_memory\nif __name__ == '__main__':\n"
    "    m = shared_memory.SharedMemory(create=True, size=9); print(m.size); m.close(); m.unlink()\n"
    "    with Manager() as manager: print(manager.list([1]))",
    "fork-falls-off-the-end": "import os\nif os.fork(): print(os.wait()[1])\nelse: print('child')\n1 + 1",
    "fork-writes-to-a-pipe": "import os\nr, w = os.pipe()\nif os.fork(): os.close(w); print(open(r).read())\n"
    "else: os.write(w, b'to the end');",
    "subprocess": "import subprocess, sys\nprint(subprocess.run([sys.executable, '-c', 'print(input())'], input='a', "
    "text=True, capture_output=True).stdout, subprocess.getoutput('yes | head -1; echo b | awk \"{print}\"'))",
    "pty": "import os, pty\nours, theirs = pty.openpty(); print(os.isatty(theirs))",
    "asyncio": "import asyncio\nasync def main():\n    p = await asyncio.create_subprocess_exec('true')\n"
    "    print(await p.wait(), await asyncio.to_thread(abs, -1))\nasyncio.run(main())",
    "own-http-server": "import http.server as h, threading, urllib.request as u\nclass H(h.BaseHTTPRequestHandler):\n"
    "    def do_GET(s): s.send_response(204); s.end_headers()\n    def log_message(*a): pass\n"
    "s = h.HTTPServer(('127.0.0.1', 0), H); threading.Thread(target=s.handle_request).start()\n"
    "print(u.urlopen(f'http://127.0.0.1:{s.server_port}').status)",
    "file-left-open": "a = open('a.txt', 'w'); a.write('text')\nb = open('b.bin', 'wb'); b.write(b'bytes')",
    "file-in-a-failing-frame": "def f():\n    out = open('a', 'w'); out.write('kept'); 1 / 0\nf()",
    "csv-left-open": "import csv\ncsv.writer(w := open('a.csv', 'w', newline='')).writerow([1, 'b,c'])",
    "zip-left-open": "import zipfile\nz = zipfile.ZipFile('a.zip', 'w'); z.writestr(zipfile.ZipInfo('a'), 'x')",
    "zip-left-open-in-a-cycle": "import zipfile\ndef f(): pass\nz = zipfile.ZipFile('a.zip', 'w')\n"
    "z.writestr(zipfile.ZipInfo('a'), 'x')",
    "bz2-left-open": "import bz2\nf = bz2.open('a.bz2', 'wt'); f.write('x' * 1000)",
    "temporary-files-go": "import tempfile\nf = tempfile.NamedTemporaryFile(dir='.')\nd = tempfile.TemporaryDirectory(dir='.')",
    "del-at-exit": "class A:\n    def __del__(self): print('bye', NAME)\nNAME = 'a'\na = A()",
    "del-held-by-a-library": "import copyreg\nclass A:\n    def __del__(self): print('bye')\n"
    "copyreg.pickle(A, str)\na = A()",
    "generator-finally": "def g():\n    try: yield\n    finally: print('closed')\nx = g(); next(x)",
    "finalize": "import weakref\nclass A: pass\na = A(); weakref.finalize(a, print, 'final');",
    "logging": "import logging\nlogging.basicConfig(filename='a.log', level='INFO'); logging.info('x')\n"
    "logging.getLogger('b').addHandler(logging.StreamHandler()); logging.getLogger('b').error('seen')",
    "sqlite": "import sqlite3\nc = sqlite3.connect(':memory:'); print(c.execute('select 1 + 1').fetchall())",
    "pickle-own-class": "import dataclasses, pickle\n@dataclasses.dataclass\nclass P:\n    x: 'int'\n"
    "print(pickle.loads(pickle.dumps(P(1))))",
    "unittest": "import unittest\nclass T(unittest.TestCase):\n    def test(self): print('ran')\n"
    "unittest.main(testRunner=unittest.TextTestRunner(open('/dev/null', 'w')))",
    "doctest": "def f():\n    '''\n    >>> f()\n    1\n    '''\n    return 1\nimport doctest; print(doctest.testmod())",
    "argparse": "import argparse\np = argparse.ArgumentParser(); p.add_argument('need'); p.parse_args()",
    "timeit-and-profile": "import cProfile, timeit\ndef f(): pass\nprint(timeit.timeit('f()', 'from __main__ import f', number=1) < 9)",
    "stdout-replaced": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')\nprint('é')",
    "stdout-to-a-file": "import sys\nsys.stdout = open('log', 'w')\nprint('in the file')",
    "stdout-reconfigured": "import sys\nsys.stdout.reconfigure(encoding='ascii', errors='replace'); print('é')\n"
    "print(sys.stdout.name, sys.stdout.mode, sys.stdout.isatty(), sys.stderr.errors, sys.stdin.read())",
    "stdout-closed": "import sys\nprint('a'); sys.stdout.close()",
    "stdout-detached": "import codecs, sys\nsys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach()); print('é')",
    "unended-output": "import sys\nprint('a', end=''); sys.stderr.write('b')",
    "binary-output": "import sys\nsys.stdout.buffer.write(b'raw')",
    "dev-stdout": "with open('/dev/stdout', 'w') as f: f.write('a')\nprint(open('/dev/stdin').read())",
    "c-printf": "import ctypes\nctypes.CDLL(None).printf(b'from C');",
    "closes-every-descriptor": "import os\nos.closerange(3, 1024); print(os.open('.', 0))",
    "writes-then-imports": "open('made.py', 'w').write('X = 1')\nimport importlib; importlib.invalidate_caches()\n"
    "import made; print(made.X)",
    "module-with-open-file": "open('made.py', 'w').write('import zipfile\\nz = zipfile.ZipFile(\"z.zip\", \"w\")')\nimport made",
    "seeded-random": "import random\nrandom.seed(1); print(random.random())",
    "gc": "import gc, weakref\nclass A: pass\na = A(); a.me = a; r = weakref.ref(a); del a; gc.collect(); print(r(), gc.isenabled())",
    "chdir": "import os\nos.mkdir('sub'); os.chdir('sub'); open('a', 'w').write('x')",
    "permissions": "import os\nopen('a', 'w').close(); print(oct(os.stat('a').st_mode), os.umask(0))",
    "own-executable": "import os, subprocess\nopen('t', 'w').write('#!/bin/sh\\necho hi'); os.chmod('t', 0o755); subprocess.run('./t')",
    "locale-and-zones": "import datetime, locale, zoneinfo, mimetypes\nprint(locale.getpreferredencoding(), "
    "datetime.datetime(2026, 1, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Shanghai')).utcoffset(), mimetypes.guess_type('a.csv'))",
    "user": "import getpass, os, pathlib, pwd, platform, uuid\nprint(bool(getpass.getuser()), pathlib.Path.home().is_dir(), "
    "bool(pwd.getpwuid(os.getuid())), platform.system(), uuid.uuid1().version)",
    "interpreter-flags": "import sys\nprint(sys.flags.optimize, sys.flags.safe_path, sys.flags.no_site, __debug__, sys.exc_info())",
}

# These need the sandbox's packages, so they are compared with a cold `python main.py` inside a container.
DATA = {
    "pandas": "import pandas as pd\nt = pd.DataFrame({'k': list('aba'), 'v': [1.5, 2, 3]})\nprint(t.groupby('k').v.sum(), "
    "t.describe(), t.dtypes, pd.get_option('display.width'))\nt.to_csv('t.csv'); t.to_parquet('t.parquet')",
    "pandas-error": "import pandas as pd\npd.DataFrame({'a': [1]})['b']",
    "pandas-warning": "import pandas as pd\nprint(pd.to_datetime(['31/12/2026']))",
    "numpy": "import numpy as np\nnp.random.seed(0); print(np.random.rand(2), np.linalg.inv([[1, 2], [3, 4]]), np.ones(1) / 0)",
    "figure": "import matplotlib.pyplot as plt\nplt.plot([1, 3]); print(plt.get_fignums()); plt.savefig('a.png'); plt.close()",
    "science": "import scipy.stats, seaborn\nfrom sklearn.ensemble import RandomForestRegressor as R\n"
    "print(scipy.stats.norm.cdf(1), R(4, random_state=0, n_jobs=2).fit([[1], [2]], [1, 2]).predict([[2]]))",
    "excel": "import pandas as pd, xlrd, requests, httpx, PIL\npd.DataFrame({'名': [1]}).to_excel('/tmp/t.xlsx')\n"
    "print(pd.read_excel('/tmp/t.xlsx'))",
    "joblib": "from joblib import Parallel, delayed\nimport numpy\nprint(Parallel(2)(delayed(abs)(n) for n in (-1, -2)))",
}
