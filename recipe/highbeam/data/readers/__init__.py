"""Readers of the corpus formats that users have. Each yields utterances and names the line of a fault."""
