"""The little of Java that grCUDA's Python programs import."""
