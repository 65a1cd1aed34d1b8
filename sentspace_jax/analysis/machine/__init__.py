"""`sentspace benchmark`: whether this machine gives right answers, and how fast."""
