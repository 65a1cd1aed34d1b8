"""Launchers that run the study of Subramani, Bowman and Cho 2019, and studies that extend it."""
