"""Lexicons, n-gram models, decoding graphs and the search over them."""
