"""The manual. Its lists of faults ship in the package, as `kvspec.manual`, for the spec pages to quote."""
