"""The report's first import path. It is now the package `listing2vec.report`."""

from listing2vec.report import REPORT_FILE, summary, write_report

__all__ = ["REPORT_FILE", "summary", "write_report"]
