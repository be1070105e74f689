"""How often 95% intervals hold the truth, in simulations."""
