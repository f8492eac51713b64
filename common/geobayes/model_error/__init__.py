"""The errors that a case need not state: its mesh's, outliers, and what the residuals show."""
