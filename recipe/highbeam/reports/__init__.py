"""Results as CSV, Markdown, LaTeX and one HTML page. Start at `report.Report`."""
