"""Find abnormal cells in cervical cytology slides."""

__version__ = "0.1.0"
