"""What feeds each way to assign credit: scoring passes, judges, resampling, rules and checks.

`methods.py` has the table. A method's function takes a problem, the episodes of its group that
have a reward, the `Means` and the settings. It gives a `Credit` for each turn of each episode.
"""
