"""The studies behind docs/findings.md. Each topic's module lists its own in STUDIES."""
