"""Last year's posterior, updated with this year's batches. The data is simulated."""

import numpy as np

import leastwise as lw

random = np.random.default_rng(0)


def batch(rows):
    dose = random.uniform(0, 5, rows)
    return {"dose": dose, "response": 1 + 2 * dose + random.normal(0, 1.5, rows)}


belief = lw.Prior({"dose": 1.5}, sd={"dose": 0.5})
lw.bayes("response ~ dose", batch(20), prior=belief, sigma=1.5).save("last_year.json")

fit = lw.load("last_year.json")
for quarter in range(1, 5):
    fit = fit.update(batch(15))
    low, high = fit.confint()[1]
    print(f"Quarter {quarter}: the effect is {fit['dose']:.2f} ({low:.2f} to {high:.2f})")
