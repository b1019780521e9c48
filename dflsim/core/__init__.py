"""The words that the engine, the methods and the compute share."""
