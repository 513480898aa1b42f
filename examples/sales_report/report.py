"""Revenue by region and month: a table on screen, and a chart on disk."""

import matplotlib.pyplot as plt
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["date"])
sales["revenue"] = sales.units * sales.price
sales["month"] = sales.date.dt.strftime("%Y-%m")

table = sales.pivot_table("revenue", index="month", columns="region", aggfunc="sum")
print(table.assign(Total=table.sum(axis=1)).to_string(float_format="{:,.0f}".format))

table.plot.bar(stacked=True, rot=0, title="Revenue by region 各地区销售额", xlabel="", figsize=(8, 4.5))
plt.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.savefig("revenue.png", bbox_inches="tight")
plt.close()
