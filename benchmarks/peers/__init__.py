"""Each stage compared with the standard tool for it, on the same input and thread count."""
