"""What `link_records` and `near_duplicates` need between Arrow and the kernels."""
