"""A version's report: one self-contained page, and its gist in Markdown."""

from listing2vec.evaluation.report.markdown import summary
from listing2vec.evaluation.report.page import REPORT_FILE, write_report

__all__ = ["REPORT_FILE", "summary", "write_report"]
