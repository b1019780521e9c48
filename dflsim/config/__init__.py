"""What settings are made of: quantities, users' code and its fingerprints, and tables."""
