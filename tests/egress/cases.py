"""An allowlist, and requests with their right answers: (method, URL, subject)."""

RULES = [
    {"name": "plain", "host": "ok.test"},
    {"name": "wild", "host": "*.wild.test"},
    {"name": "repos", "host": "api.test", "methods": ["GET", "POST"], "paths": ["/repos/acme/*"]},
    {"name": "typed-by-hand", "host": "Bücher.Test."},
    {"name": "lapsed", "host": "old.test", "expires": "2020-01-01"},
    {"name": "only-ana", "host": "ana.test", "subjects": ["ana"]},
]
ALLOWED = [
    ("GET", "https://ok.test/", "local"),
    ("GET", "https://OK.Test./x?y=1", "local"),
    ("HEAD", "https://ok.test:443/", "local"),
    ("GET", "https://a.b.wild.test/", "local"),
    ("POST", "https://api.test/repos/acme/site/issues", "local"),
    ("GET", "https://xn--bcher-kva.test/", "local"),
    ("GET", "https://ana.test/", "ana"),
]
DENIED = [
    ("POST", "https://ok.test/", "local"),
    ("GET", "https://ana.test/", "bob"),
    *(
        ("GET", url, "local")
        for url in (
            "http://ok.test/",
            "https://ok.test:8443/",
            "https://sub.ok.test/",
            "https://notok.test/",
            "https://ok.test.other.test/",
            "https://ok.test@other.test/",
            "https://[ok.test]/",
            "https://wild.test/",
            "https://notwild.test/",
            "https://[::1%25x.wild.test]/",
            "https://[::1%x.wild.test]/",
            "https://127.0.0.1/",
            "https://2130706433/",
            "https://api.test/repos/acmeco/site",
            "https://api.test/repos/acme/../other/site",
            "https://api.test/repos/acme/%2e%2e/other",
            "https://api.test/repos/acme/..%2fother",
            "https://old.test/",
        )
    ),
]
