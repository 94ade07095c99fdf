"""The loop from a source of scenarios to findings, and its split over jobs, shards and Dask."""
