"""Only `figures.line_panels` is here, for the first release. The study is in experiments/."""
