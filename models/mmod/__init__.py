"""MMOD: outliers in two feeds that describe the same thing."""
