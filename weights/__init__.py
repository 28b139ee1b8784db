"""Trained weights and fitted tables, installed as package data."""
