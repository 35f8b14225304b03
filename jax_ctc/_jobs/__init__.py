"""Jobs: they run on the host, take clips of any lengths, and return text and times."""
