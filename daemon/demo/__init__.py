"""The simulated fleet as a show: what goes wrong, how it is sent, and what was caught."""
