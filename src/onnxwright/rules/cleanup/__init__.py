"""The rules that always run: they inline, fold constants, and remove what is unused or there twice."""
