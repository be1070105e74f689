"""A calibration line with known errors, and the concentration of an unknown sample."""

import leastwise as lw

fit = lw.ols("signal ~ conc", "calibration.csv", sigma="sd")
print(fit)

conc, low, high = fit.invert(0.80, sigma=0.03)
print(f"A signal of 0.80 is a concentration of {conc:.2f} ({low:.2f} to {high:.2f})")

fit.plot("calibration.csv").savefig("calibration.png", dpi=150)
