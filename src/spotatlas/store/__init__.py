"""The sections as we keep them, which every stage after the ingest reads."""
