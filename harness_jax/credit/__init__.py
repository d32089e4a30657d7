"""Credit assignment: how a group's rewards become advantages for its turns and tokens.

`methods.py` has the table of methods, and `assign`, which training calls. GRPO is in `base.py`, and
each other method has one file. There `NAME` is its formula, a pure function of numbers, and
`by_NAME` gathers the formula's inputs from a `CreditGroup`, and returns a `Credit` for each turn.
`signals.py` has the scoring passes and the judge.

In the formulas i counts a group's episodes, k or t an episode's turns, and j a turn's tokens.
R_i is a reward, z a z-score, and A_i = z(R_i) the GRPO advantage. An anchor is the state that a
turn starts from, and z_anchor is taken over the group's turns with the same anchor.
"""
