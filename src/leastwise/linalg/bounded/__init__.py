"""Least squares with bounds on the slopes, a penalty on their absolute values, or both.

Either way some slopes are *held*, at a bound or at zero, and the *free* ones solve a linear system.
`tracing` finds out which are which, quickly, and `optimum` solves exactly and proves the result.
"""
