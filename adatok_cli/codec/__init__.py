"""Joins the stages: from a video to an .adatok file, and back."""
