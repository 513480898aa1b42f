"""Redaction in both directions: what is private is hidden, and what is ordinary stays as it is."""

import csv
import datetime
import io
import json
import random
import string
import uuid

import pytest

from reachbox.redaction.credentials import is_credential_name
from reachbox.redaction.redactor import Redactor, holds_secret, pseudonym, without_secrets

ORDINARY = r"""
1200 1450 1380 1710
2019 2020 2021 2022
250 300 1200
[15234567891, 9876543210] 17179869184
Revenue (CNY): 15234567891 {'revenue': np.int64(15234567891)}
{"token": tok, "password": pw} cookies: 120
150 1200 1450
120 135 1201 1454 1388
15250000000
15250000000.0
total: 15234567891
The sum of 13579246801 is in. Total is 13579246801.
revenue    13812345678
{"total_bytes": 13812345678, "order_id": 13812345678, "id": 18812345678}
合计：15234567891，销售额为13812345678
-13812345678 $13812345678 13812345678 bytes 13812345678.25
0.13812345678 3.141592653589793 123.456 7890 1e+15 2.5e-138
1767225600 1767225600123 1767225600123456 1767225600123456789 20260101120000
2026-01-01T01:00:00+08:00 Thu Jan 1 12:00:00 2026 +0800 2026
+1200 +1450 +12345678 +1.5
+2026-01-01 a line of a diff
1815000000000000123 123456789012345678 9007199254740992 100000000000000
12345678-1234-1234-1234-123456789012 192.168.100.200 978-0-306-40615-7
iphone_sales: 15000123, mobile_revenue=12345678, phone_verified_at: 1767225600
token = text.split()[0]
for token in tokens: print("token:", token, f"token={token}")
token = tokens[i]; next_token = None; max_tokens=512
if token == "(" or token != EOF: token = 0
if not token: return
def log_in(user: str, password: str, token: Optional[str] = None):
client = Client(api_key=api_key, token=self.token, password=args.password)
password = input("Password: ") or getpass("Your password: ")
api_key = os.environ["API_KEY"]
headers = {"Authorization": f"Bearer {token}", "X-Api-Key": api_key}
url = f"postgresql://{user}:{password}@db/shop?token={token}"
tokenizer.pad_token = tokenizer.eos_token; mask_token="[MASK]", eos_token="</s>"
Authorization: "Bearer ${env:SHOP_TOKEN}"
curl -H "Authorization: Bearer $TOKEN" --token $TOKEN PWD=/work
Basic statistics, basic information and bearer instruments
sk_learn_pipeline = hf_dataset_loader(ASIA_PACIFIC_REGION)
SyntaxError: unexpected token: }
""".strip().splitlines()
ORDINARY.append("347 812 4096\n")

# Each text, and the part of it that must be gone.
PRIVATE = [
    *((f"reach me on {number}.", number) for number in ("13812345678", "138 1234 5678", "138-1234-5678")),
    *((number, number) for number in ("+8613812345678", "+86 138 1234 5678", "010-12345678", "415 555 0132")),
    *((number, number) for number in ("+33 6 12 34 56 78", "+49 (0)30 123456", "+14155552671", "415.555.2671")),
    *((number, number) for number in ("4111 1111 1111 1111", "5555-5555-5555-4444", "378282246310005")),
    ("4242 4242 4242 4242 12/28 123", "4242 4242"),
    ("130503670401001", "670401"),
    ("call 415 555 2671", "555 2671"),
    ("phone: 13800000000", "13800000000"),
    ("Phone number: 4155552671", "4155552671"),
    ('{"mobileNumber": "07700 900123"}', "07700 900123"),
    ("ssn=078051120 passport E12345678", "07805 E1234"),
    ("name,phone\nAna,4155552671\n", "4155552671"),
    ("  name          phone\n0  Ana  13800000000.0\n", "13800000000"),
    (r'"\u7535\u8bdd13812345678\n13912345678"', "13812345678 13912345678"),
    ("wechat_13812345678 report-13912345678.csv", "13812345678 13912345678"),
    ("import os, time\nsend(user, 13812345678)", "13812345678"),
    ("{'phone': np.int64(13800000000)}", "13800000000"),
    ("[13812345678, 1767225600] [13912345678, 13712345678]", "13812345678 13912345678"),
    ("415 555 2671", "555 2671"),
    ("password=[hunter]", "hunter"),
    ("sent Bearer mysecret", "mysecret"),
    ("password=$ABC!hunter", "hunter"),
    ("password = hunter", "hunter"),
    ("password=secret dbname=shop", "=secret"),
    ("password: correct.horse", "horse"),
    ("Login(user=bo, password=hunter)", "hunter"),
    ("DB_PASSWORD=p4$(s[w0rd", "w0rd"),
    ("token = a1b2c3d4e5f6", "a1b2"),
    ("token = qwertyuiopasdfghjkl", "qwerty"),
    ("password=1234", "1234"),
    ('token = "two words"', "words"),
    (r'password = "a\"bcd"', "bcd"),
    ("can't use password='+hunter'", "hunter"),
    ('os.environ["API_KEY"] = "hunter"', "hunter"),
    ('api_key: str = b"hunter"', "hunter"),
    ('if password == "hunter":', "hunter"),
    ('password = os.getenv("PW", "hunter22")', "hunter"),
    (r'{"body": "{\"access_token\":\"hunter\"}"}', "hunter"),
    ('{"password":\n  "hunter"}', "hunter"),
    ("<password>hunter two</password>", "two"),
    ("mysql --password hunter", "hunter"),
    ("Authorization: Token abcdef", "abcdef"),
    ("Cookie: theme=dark; sid=abcdef", "abcdef"),
    ("sent Basic dXNlcjpwYXNz", "dXNl"),
    ("sent bearer mF_9.B5f-4.1JqM", "1JqM"),
    ("https://me:p@ss@db/x", "ss@"),
    ("https://b.test/a?X-Amz-Signature=0123456789abcdef0123456789", "abcdef"),
    ("-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nMIIEow\n-----END RSA PRIVATE KEY-----", "MIIE"),
    ("sk_live_abcdefghijkl whsec_abcdefghijkl12 AKIAIOSFODNN7EXAMPLE", "abcdef IOSF"),
    ("İİİİ password=hunter", "hunter"),
]


def redacted(text):
    return Redactor().text(text, 10**9)


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert redacted(text) == text


@pytest.mark.parametrize(("text", "private"), PRIVATE)
def test_private_text_is_hidden_visibly(text, private):
    safe = redacted(text)
    assert [part for part in ([private] if private in text else private.split()) if part in safe] == []
    assert "***" in safe or "[redacted]" in safe


def test_a_fields_name_says_what_its_number_is():
    ordinary = {"total": 13812345678, "iphone_sales": 15000123, "phone_verified_at": "2026-01-01 12:00"}
    ordinary |= {
        "paid_no": 12345,
        "far": 1e300,
        "has_password": True,
        "next_token": None,
        "created_us": 1767225600123456,
    }
    assert Redactor().summary(ordinary) == ordinary
    private = {"homePhone": 4155552671, "phone_2": "07700 900123", "id_card": "E12345678", "user_id": 13800000000}
    private |= {"idNumber": 12345678, "note": 13812345678.0, "api_keys": ["a"], "amount": "ask 13812345678"}
    assert [name for name, value in Redactor().summary(private).items() if value == private[name]] == []


def test_a_secret_is_known_in_a_url_in_json_and_in_a_page():
    echoes = "k/y+<1>é k%2Fy%2B%3C1%3E%C3%A9 k\\/y+<1>\\u00e9 k/y+&lt;1&gt;é"
    assert without_secrets(echoes, ["k/y+<1>é"]).split() == ["[redacted]"] * 4
    assert all(holds_secret(json.dumps(echo, ensure_ascii=False).encode(), ["k/y+<1>é"]) for echo in echoes.split())


def test_a_marked_field_is_hidden_in_a_body_that_is_only_text():
    safe = Redactor(marked=["payee.iban"]).text('{"iban": "DE89 3704", "n": 1} at /pay?iban=DE90&n=2')
    assert safe == '{"iban": [redacted], "n": 1} at /pay?iban=[redacted]&n=2'


def test_a_text_that_shrinks_still_says_that_it_was_cut_and_ends_in_no_half():
    for length in range(4370, 4390):
        safe = Redactor().text(f"sk-{'a' * length} 110101199003071234 and so on")
        assert "1101" not in safe
        assert safe.endswith(" characters)")


def test_a_round_phone_number_is_still_no_subjects_name():
    assert pseudonym("13800000000").startswith("hidden_")
    assert pseudonym("175928847299117063") == "175928847299117063"


def digits(rng, count):
    return "".join(rng.choices(string.digits, k=count))


def private_value(rng):
    mobile, card = rng.choice(["138", "159", "177", "186", "199"]) + digits(rng, 8), f"4{digits(rng, 14)}"
    card += str(-sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(card)) % 10)
    born = datetime.date(1940, 1, 1) + datetime.timedelta(rng.randrange(30_000))
    letters = "".join(rng.choices(string.ascii_letters + string.digits, k=32))
    return rng.choice([
        mobile,
        f"+86 {mobile}",
        f"+44 20 {digits(rng, 4)} {digits(rng, 4)}",
        f"(415) {digits(rng, 3)}-{digits(rng, 4)}",
        f"212-{digits(rng, 3)}-{digits(rng, 4)}",
        f"{digits(rng, 3)}-{digits(rng, 2)}-{digits(rng, 4)}",
        f"440304{born:%Y%m%d}{digits(rng, 3)}{rng.choice('0123456789X')}",
        card,
        "-".join(card[at : at + 4] for at in range(0, 16, 4)),
        rng.choice(["sk-", "ghp_", "rbx_", "hf_", "xoxb-", "sk_live_", "Bearer "]) + letters,
        f"eyJ{letters}.eyJ{letters}.{letters}",
    ])  # fmt: skip


def ordinary_row(rng):
    at = 1.6e9 + rng.random() * 3e8
    return {
        "region": rng.choice(["north", "South East"]),
        "units": rng.randrange(10_000),
        "revenue": rng.randrange(10**10, 2 * 10**10),
        "share": rng.random() * 10 ** rng.randrange(-3, 6),
        "seen": int(at * rng.choice([1, 1e3, 1e6, 1e9])),
        "day": datetime.datetime.fromtimestamp(at, datetime.UTC).isoformat(),
        "order_id": rng.randrange(10 ** rng.randrange(4, 18)),
        "ref": str(uuid.UUID(int=rng.getrandbits(128))),
    }


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_table(rows):
    """As pandas prints a frame."""
    lines = [["", *rows[0]], *([str(at), *map(str, row.values())] for at, row in enumerate(rows))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def as_log(rows):
    return "\n".join("INFO " + " ".join(f"{name}={value}" for name, value in row.items()) for row in rows)


@pytest.mark.parametrize("write", [as_csv, as_table, as_log, json.dumps, repr])
def test_generated_records_keep_their_figures_and_lose_what_is_private(write):
    rng = random.Random(11)
    for _ in range(60):
        rows = [ordinary_row(rng) for _ in range(8)]
        assert redacted(write(rows)) == write(rows)
        rows = [{**row, "note": private_value(rng)} for row in rows]
        safe = redacted(write(rows))
        assert [row["note"] for row in rows if row["note"] in safe] == []
        assert [value for row in rows for name, value in row.items() if name != "note" and str(value) not in safe] == []


def test_a_series_is_known_by_the_name_below_it():
    series = "region\nnorth    13812345678\nsouth     9812345678\nName: {}, dtype: int64"
    assert redacted(series.format("revenue")) == series.format("revenue")
    assert "12345678" not in redacted(series.format("phone"))


def test_any_mixture_of_pieces_is_redacted_without_error_and_loses_a_planted_token():
    rng, pieces = random.Random(5), [*ORDINARY, *(text for text, _ in PRIVATE)]
    for _ in range(1500):
        parts = [piece[rng.randrange(len(piece)) :][: rng.randrange(30)] for piece in rng.choices(pieces, k=6)]
        assert "Zq7" not in redacted(f"{''.join(parts[:3])}\n ghp_{'Zq7' * 8} \n{''.join(parts[3:])}")


def test_a_header_or_parameter_is_known_for_a_credential_by_its_name():
    secret = ["Authorization", "X-Api-Key", "api_keys", "appid", "code", "X-GitHub-PAT", "pw", "X-Workspace-Key"]
    ordinary = ["X-Api-Version", "Idempotency-Key", "spaceKey", "sort_keys", "page_token", "country_code", "compat"]
    assert [name for name in secret + ordinary if is_credential_name(name)] == secret
