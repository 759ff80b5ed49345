"""`models: auto`: the accuracy that the images allow, then the cheapest model that keeps it.

It is a plan like any other. Each round is chosen from the stored results of those before it, so
a search resumes, and a higher effort reuses what a lower one made.
"""
