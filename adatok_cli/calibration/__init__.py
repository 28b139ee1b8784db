"""Finds the tau that meets a goal, and encodes to one."""
