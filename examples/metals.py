"""Lead and cadmium in water: from standards and unknowns to a workbook and a report."""

import leastwise as lw

curves = lw.ols("signal ~ conc", "standards.csv", by="analyte", weights="1/conc^2")
run = lw.calibrate(curves, "standards.csv", "unknowns.csv", sample="sample", dilution="dilution")
print(run)

run.save("metals.xlsx")
run.report("metals.html")
