"""Private. The ledger and its rules: no I/O and no clock. Times are seconds, sizes are MiB."""
