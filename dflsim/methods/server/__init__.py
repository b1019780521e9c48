"""Methods for rounds with a server."""
