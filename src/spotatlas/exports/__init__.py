"""The results as plain tables, for R and spreadsheets."""
