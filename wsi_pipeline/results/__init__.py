"""What is stored: raw boxes, summaries and review decisions."""
