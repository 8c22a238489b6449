"""The plan of a call: which kernel runs, on which machine, and which copies it needs."""
