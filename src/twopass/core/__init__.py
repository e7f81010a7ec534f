"""What every engine shares: compilation, threads, number types, queries and errors."""
