"""The number of this release, which saved work records."""

VERSION = "0.2.0"
