"""Files as streams of batches: text as people save it, spreadsheets, Parquet and Arrow."""
