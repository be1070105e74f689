"""Every estimator and method through every interface, against its fastest peer.

    python -m benchmarks.sweep [ROWS [COLUMNS [CALLS]]]

Each argument is a list, as in `1e4,1e6 7,33 ols,lad`. A line has the fastest right peer's time, and
then our speed-up through each interface. A peer is timed on its own best input, and is charged for
reading the file, converting the frame or encoding the category.
"""
