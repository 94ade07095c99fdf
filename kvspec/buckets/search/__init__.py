"""The search for batches that no warmed bucket holds, and for buckets that no batch needs."""
