"""What every layer shares: types, errors, atomic output, threads and devices."""
