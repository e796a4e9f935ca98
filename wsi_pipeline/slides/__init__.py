"""Open any slide and read it at a physical scale."""
