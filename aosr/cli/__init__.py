"""The `aosr` command: one module for each subcommand."""
