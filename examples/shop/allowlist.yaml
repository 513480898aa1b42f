# What sandboxed code may reach. With no rules, everything is denied; the shop's tools need none.
# Add a rule with: reachbox allow add data.example.org
version: 1
rules:
