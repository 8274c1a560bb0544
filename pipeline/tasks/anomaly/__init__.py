"""The task `anomaly`: finding defects after seeing only good parts."""
