"""A run: its options, config, processes and splits. Every mode works on one."""
