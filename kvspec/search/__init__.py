"""Finding scenarios that break the contract, and making them small."""
