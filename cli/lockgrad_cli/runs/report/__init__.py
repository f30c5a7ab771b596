"""One HTML page about some runs. It holds no script and fetches nothing. Importing this loads matplotlib."""

from lockgrad_cli.runs.report.page import report_page
from lockgrad_cli.runs.report.reported import ReportedRun

__all__ = ["ReportedRun", "report_page"]
