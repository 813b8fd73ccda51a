"""xpnet against its peers and its targets. See docs/commands.md."""
