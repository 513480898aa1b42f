"""Writes the files that the everyday scripts read. It runs in a sandbox, which has the libraries that it needs."""

import contextlib
import json
import math
import random
import sqlite3
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import docx
import pandas as pd
import yaml
from PIL import Image, ImageDraw, ImageFilter
from reportlab import platypus
from reportlab.lib.styles import getSampleStyleSheet

chance = random.Random(0)
REGIONS = ["North", "South", "East", "West"]
CITIES = ["Lisbon", "Madrid", "Paris", "Lyon", "Berlin", "Munich", "Vienna", "Milan", "Prague", "Warsaw", "Ghent"]
DEPARTMENTS = ["Sales", "Marketing", "Engineering", "Support", "Finance", "Operations"]
FIRST_NAMES = ["Ana", "Ben", "Chloe", "Dev", "Elif", "Femi", "Grace", "Hugo", "Ines", "Jon", "Kai", "Lena", "Mei"]
LAST_NAMES = ["Adams", "Brandt", "Costa", "Diaz", "Evans", "Fischer", "Gupta", "Haddad", "Ito", "Jones", "Kowalski"]
ARMS = [("A", 50), ("B", 52)]
PRODUCTS = [
    ("Laptop", "Computers", 899.0),
    ("Monitor", "Computers", 219.0),
    ("Keyboard", "Accessories", 49.5),
    ("Mouse", "Accessories", 19.9),
    ("Headset", "Accessories", 79.0),
    ("Desk", "Furniture", 340.0),
    ("Chair", "Furniture", 185.0),
    ("Paper", "Supplies", 6.5),
]
SENTENCES = [
    "The delivery was late and the box was damaged.",
    "Payment is due within 30 days of the invoice.",
    "The support team answered quickly and solved the problem.",
    "Either party may end this agreement with 60 days of notice.",
    "I was charged twice and would like a refund.",
    "The supplier keeps all customer data confidential.",
    "The new dashboard is slow when the report is large.",
]


def person() -> str:
    return f"{chance.choice(FIRST_NAMES)} {chance.choice(LAST_NAMES)}"


def day(days: int = 365) -> date:
    return date(2024, 1, 1) + timedelta(chance.randrange(days))


def prose(sentences: int) -> str:
    return " ".join(chance.choices(SENTENCES, k=sentences))


def table(columns: str, rows: list[Any]) -> Any:
    return pd.DataFrame(rows, columns=columns.split())


def shop() -> None:
    orders = table(
        "order_id date customer_id region product category unit_price quantity",
        [
            (n, str(day()), chance.randint(1, 400), chance.choice(REGIONS), *product, chance.randint(1, 8))
            for n, product in enumerate(chance.choices(PRODUCTS, k=3000), 10_001)
        ],
    )
    rows = []
    for number in range(1, 401):
        name = person()
        email = f"{name.replace(' ', '.')}{number % 7}@example.com" if chance.random() > 0.05 else None
        written = chance.choice([name, name, name.upper(), f" {name.lower()} "])
        rows.append((number, written, email, chance.choice(CITIES), chance.choice(["Consumer", "Business", "Public"])))
    customers = table("customer_id name email city segment", rows)
    with contextlib.closing(sqlite3.connect("shop.db")) as database:
        for name, frame in {"orders": orders, "customers": customers}.items():
            frame.to_csv(f"{name}.csv", index=False)
            frame.to_sql(name, database, index=False)


def workbooks() -> None:
    with pd.ExcelWriter("budget.xlsx") as writer:
        for sheet in ("Budget", "Actuals"):
            rows = [(name, month, chance.randint(20_000, 30_000)) for name in DEPARTMENTS for month in range(1, 13)]
            table("Department Month Amount", rows).to_excel(writer, sheet_name=sheet, index=False)
    staff = [(person(), chance.choice(DEPARTMENTS), day(), chance.randrange(38_000, 120_000, 500)) for _ in range(200)]
    table("Name Department Hired Salary", staff).to_excel("employees.xlsx", index=False)


def measurements() -> None:
    trips, accounts, houses = [], [], []
    for _ in range(5000):
        start, km = datetime(2024, 3, 1) + timedelta(minutes=chance.randrange(44_640)), chance.expovariate(0.2) + 0.3
        fare = round(3 + 1.8 * km + chance.random(), 2)
        trips.append((start, chance.choice(CITIES), round(km, 2), fare, chance.choice(["card", "card", "cash"])))
    table("pickup city distance_km fare payment", trips).to_parquet("trips.parquet")
    for _ in range(800):
        months, charge, calls = chance.randint(1, 72), round(chance.uniform(20, 110), 2), chance.randint(0, 6)
        left = int(chance.gauss(charge / 60 + calls / 3 - months / 25, 0.8) > 1.2)
        accounts.append((months, charge, calls, chance.choice(["monthly", "yearly"]), left))
    table("tenure monthly_charge support_calls contract churned", accounts).to_csv("accounts.csv", index=False)
    for _ in range(600):
        area, rooms, age = chance.randint(35, 220), chance.randint(1, 6), chance.randint(0, 80)
        houses.append((area, rooms, age, round(chance.gauss(60_000 + 2400 * area + 7000 * rooms - 600 * age, 25_000))))
    table("area rooms age price", houses).to_csv("houses.csv", index=False)
    visits = [(arm, round(chance.gauss(mean, 12), 1), int(chance.random() < mean / 500)) for arm, mean in ARMS * 700]
    table("variant seconds converted", visits).to_csv("experiment.csv", index=False)
    wave = [(n / 100, round(math.sin(n * 0.075) + chance.gauss(0, 0.2), 4)) for n in range(3000)]
    table("time value", wave).to_csv("sensor.csv", index=False)
    close = 100.0
    prices = [(when, round(close := close * chance.gauss(1.0005, 0.012), 2)) for when in pd.bdate_range("2023", "2025")]
    table("date close", prices).to_csv("prices.csv", index=False)
    routes = [(*chance.sample(CITIES, 2), chance.randint(150, 1200)) for _ in range(30)]
    table("origin destination km", routes).to_csv("routes.csv", index=False)


def texts() -> None:
    tickets = [
        {
            "id": number,
            "opened": f"{day()}T{chance.randrange(24):02}:{chance.randrange(60):02}:00",
            "status": chance.choice(["open", "pending", "closed", "closed"]),
            "priority": chance.choice(["low", "normal", "high"]),
            "requester": {"name": person(), "city": chance.choice(CITIES)},
            "tags": chance.sample(["billing", "shipping", "login", "bug", "refund"], 2),
            "text": prose(2),
        }
        for number in range(500)
    ]
    Path("tickets.json").write_text(json.dumps({"tickets": tickets}, indent=2))
    requests = (
        f"192.0.2.{chance.randint(1, 60)} - - [12/Mar/2024:{n // 125:02}:{n % 60:02}:00 +0000] "
        f'"GET /{chance.choice(["", "login", "cart", "api/orders", "api/search"])} HTTP/1.1" '
        f"{chance.choice([200] * 12 + [302, 404, 500])} {chance.randint(200, 9000)}\n"
        for n in range(3000)
    )
    Path("access.log").write_text("".join(requests))
    cards = "".join(
        f'<div class="product"><h2><a href="/p/{n}">{name} {n}</a></h2><span class="price">${price + n:,.2f}</span>'
        f"<p>{prose(1)}</p></div>"
        for n, (name, _, price) in enumerate(chance.choices(PRODUCTS, k=60))
    )
    Path("catalog.html").write_text(f"<html><head><title>Catalog</title></head><body>{cards}</body></html>")
    services = {
        name.lower(): {"image": f"shop/{name.lower()}:{chance.choice(['1.4', 'latest'])}", "replicas": 1 + n % 3}
        | {"ports": [8000 + n % 5], "env": {"LOG_LEVEL": chance.choice(["info", "debug"])}}
        for n, name in enumerate(DEPARTMENTS)
    }
    Path("services.yaml").write_text(yaml.safe_dump({"services": services}))


def documents() -> None:
    contract, styles, story = docx.Document(), getSampleStyleSheet(), []
    for number, title in enumerate(["Scope", "Fees", "Term", "Privacy", "Liability", "Notices"], 1):
        contract.add_heading(f"{number}. {title}", 1)
        for _ in range(5):
            contract.add_paragraph(prose(3))
    contract.save("contract.docx")
    for number in range(1, 4):
        lines = [[name, str(count := chance.randint(1, 9)), f"{count * price:.2f}"] for name, _, price in PRODUCTS]
        story += [
            platypus.Paragraph(f"Invoice INV-2024-{number:03}", styles["Title"]),
            platypus.Paragraph(f"Billed to {person()} on {day()}. {prose(4)}", styles["Normal"]),
            platypus.Table([["Item", "Quantity", "Amount"], *lines], style=[("GRID", (0, 0), (-1, -1), 0.5, "black")]),
            platypus.PageBreak(),
        ]
    platypus.SimpleDocTemplate("invoices.pdf", invariant=True).build(story)
    photo = Image.new("RGB", (1200, 800), "skyblue")
    for _ in range(150):
        centre, colour = (chance.randrange(1200), chance.randrange(800)), tuple(chance.choices(range(256), k=3))
        ImageDraw.Draw(photo).circle(centre, chance.randint(10, 70), colour)
    photo.filter(ImageFilter.GaussianBlur(1.5)).save("photo.jpg", quality=88)


if __name__ == "__main__":
    for write in (shop, workbooks, measurements, texts, documents):
        write()
