"""Does a new method agree with the reference, when both have errors?"""

import leastwise as lw

fit = lw.tls("new ~ ref", "methods.csv", sigma_x="sx", sigma_y="sy")
print(fit)
print("Agreement:", fit.test("Intercept = 0, ref = 1"))

fit.report("methods.html", "methods.csv")
