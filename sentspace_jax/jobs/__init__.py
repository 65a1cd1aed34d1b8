"""Encoding jobs, which save their finished work, resume, and may span several hosts."""
