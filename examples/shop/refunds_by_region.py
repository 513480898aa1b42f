"""Refund totals by region, as one ``run_python`` call: every row is joined here, and the model reads four lines."""

from collections import defaultdict
from decimal import Decimal

from reach import tools

regions = {order["id"]: order["region"] for order in tools.export_sales()}
totals: dict[str, Decimal] = defaultdict(Decimal)
for refund in tools.export_refunds():
    totals[regions[refund["order_id"]]] += Decimal(refund["total"]["amount"])
for region, total in sorted(totals.items()):
    print(region, total, "CNY")
