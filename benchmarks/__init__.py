"""xpnet against its peers and its targets. See README.md in this folder."""
