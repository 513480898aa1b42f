"""What the host and the supervisor of an interactive session agree on."""

USER_HOME = "/home/user"
# Forms of a result, beside the usual MIME types.
COLUMNS = "application/vnd.reachbox.columns+json"  # a table: each column's name, and its values
CHART = "application/vnd.reachbox.chart+json"  # what a figure plots
