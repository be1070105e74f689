"""Rows that live on the workers of Dask. Imported only when such rows are seen."""
