"""`kvspec buckets`, and the checks of engines that pad each batch to a warmed shape."""
