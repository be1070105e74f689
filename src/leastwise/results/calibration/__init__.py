"""Reading a curve backwards: concentrations, their limits, and the bias between two methods."""
