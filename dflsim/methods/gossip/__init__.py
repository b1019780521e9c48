"""Methods for nodes that exchange models with their neighbours."""
