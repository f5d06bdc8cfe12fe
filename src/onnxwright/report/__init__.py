"""A result as one HTML page, and as a summary for notebooks."""

from onnxwright.report.page import Finding, Opportunity, Summary, render_page, render_summary

__all__ = ["Finding", "Opportunity", "Summary", "render_page", "render_summary"]
