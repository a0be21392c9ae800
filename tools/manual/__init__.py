"""The command's man pages and shell completion, made from its --help so that none goes stale."""
