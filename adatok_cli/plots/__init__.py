"""Plots of what the codec did."""
