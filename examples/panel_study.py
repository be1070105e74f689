"""A panel study, from a file to a LaTeX table and an event-study plot. The data is simulated.

24 of 60 regions tax soft drinks from 2018. What did that do to sales, and how do sales answer to price?
"""

import leastwise as lw

FILE = "drinks.csv"

# Each year's gap between taxed regions and the others, against the gap in the year before the tax.
event = lw.ols(
    "log(sales) ~ log(income) + i(event_time, ref=-1) | region + year", FILE, cluster="region"
)
before = ", ".join(f"i(event_time, ref=-1)[T.{time}]" for time in range(-6, -1))
print("No gap before the tax:", event.test(before))
event.plot().savefig("event_study.png", dpi=150)

# Prices rise where demand does, so least squares is biased. Tax and freight move only the price.
tax = lw.ols("log(sales) ~ log(income) + tax | region + year", FILE, cluster="region")
naive = lw.ols("log(sales) ~ log(income) + log(price) | region + year", FILE, cluster="region")
demand = lw.iv(
    "log(sales) ~ log(income) | region + year | log(price) ~ tax + log(freight)",
    FILE,
    cluster="region",
)
print(demand.check(FILE))

table = lw.compare(
    Tax=tax,
    OLS=naive,
    IV=demand,
    labels={"tax": "Tax rate", "log(price)": "Log price", "log(income)": "Log income"},
    statistics=["nobs", "r2_within", "clusters", "first_stage_f"],
    digits=3,
    stars=True,
)
print(table)
table.save("panel_study.tex")
