"""One run: its loop, folder, identity and checkpoint."""
