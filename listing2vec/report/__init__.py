"""Reports: a version's page, the store's status above it, and a summary in Markdown."""

from listing2vec.report.markdown import summary
from listing2vec.report.page import REPORT_FILE, write_report

__all__ = ["REPORT_FILE", "summary", "write_report"]
