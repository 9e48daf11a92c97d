"""Counts for a report: tables in, tables out."""
