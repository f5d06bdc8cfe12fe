"""A result as one HTML page, and as a summary for notebooks."""

from onnxwright.report.changes import Changes
from onnxwright.report.page import Measurements, Opportunity, Summary, render_page, render_summary

__all__ = ["Changes", "Measurements", "Opportunity", "Summary", "render_page", "render_summary"]
