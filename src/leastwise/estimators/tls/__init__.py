"""Total least squares: orthogonal, Deming and York fits."""
