"""The uncertainty of a plane: classical, or a sandwich."""
