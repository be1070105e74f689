#!/bin/sh
set -e

# A calibration line, and the concentration of an unknown.
leastwise ols "signal ~ conc" calibration.csv --sigma sd --save line.json --plot line.png
leastwise invert line.json 0.80 --sigma 0.03

# Errors in both variables.
leastwise tls "new ~ ref" methods.csv --sigma-x sx --sigma-y sy --report methods.html

# Four estimators in one table.
leastwise ols "employed ~ ." longley.csv --cov-type hc1 --save mean.json >/dev/null
leastwise lad "employed ~ ." longley.csv --save median.json >/dev/null
leastwise ridge "employed ~ ." longley.csv --standardize --save ridge.json >/dev/null
leastwise pcr "employed ~ ." longley.csv --standardize --save pcr.json >/dev/null
leastwise compare mean.json median.json ridge.json pcr.json --format markdown

# A posterior from the first rows, updated with the rest, and its predictions.
head -n 13 methods.csv | leastwise bayes "new ~ ref" --prior-mean ref=1 --prior-sd ref=0.2 --save p.json
sed 2,13d methods.csv | leastwise update p.json --save p.json
leastwise predict p.json methods.csv --interval prediction -o predicted.csv
head -n 3 predicted.csv

# A whole calibration of two analytes, from the files to a workbook.
leastwise calibrate "signal ~ conc" standards.csv unknowns.csv --by analyte --weights "1/conc^2" \
    --sample sample --dilution dilution -o metals.xlsx
