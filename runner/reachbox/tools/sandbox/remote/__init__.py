"""The tools behind ``Runner(server=...)``: bare runs, sessions and snapshots, under the operator's policy."""
