# What sandboxed code may reach. With no rules, everything is denied.
# The first rule that matches a request wholly applies alone. Changes take effect within a second.
# Try a request with: reachbox allow check GET https://data.example.org/report.csv
version: 1
rules:
  # Read from one site, over HTTPS, with GET and HEAD:
  # - host: data.example.org

  # Part of an API, for one caller, with a token that the script never sees:
  # - name: acme-repos
  #   host: api.example.com
  #   methods: [GET, POST]
  #   paths: ["/repos/acme/*"]
  #   subjects: [analyst]
  #   inject: {Authorization: "Bearer ${env:ACME_TOKEN}"}
  #   expires: 2030-06-01

  # A service on your own network, with its own CA:
  # - name: warehouse
  #   host: warehouse.corp.example
  #   ports: [8443]
  #   addresses: [10.1.0.0/16]
  #   ca_file: corp-ca.pem

# The most that one run may use. These are the defaults.
budget: {requests: 1000, sent: 16m, received: 1g}
