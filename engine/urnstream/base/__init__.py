"""What every layer needs: errors, arrays, labels, threads and durable files."""
