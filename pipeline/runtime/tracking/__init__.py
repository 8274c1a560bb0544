"""Tracking objects from frame to frame, and counting them at lines and in zones."""
