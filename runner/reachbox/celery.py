"""The cluster's app, where ``celery -A reachbox inspect`` and ``celery -A reachbox flower`` look for it."""

import sys

from celery.signals import worker_init  # type: ignore[import-untyped]

from reachbox.config.settings import Settings
from reachbox.jobs.cluster.app import App

app = App(Settings.load().broker_url or sys.exit("reachbox: there is no cluster; set REACHBOX_BROKER_URL"))
# A worker that has no tools would take tasks and drop them.
worker_init.connect(lambda **_: sys.exit("reachbox: start a worker with `reachbox worker`"), weak=False)
