"""`kvspec lint`: puts one launch to one release, and works out what goes wrong and what mends it."""
