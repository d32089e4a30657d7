"""Ways to share out a group's credit among its turns and tokens, as pure functions of numbers.

In the formulas i counts a group's episodes, k or t an episode's turns, and j a turn's tokens.
R_i is a reward, z a z-score, and A_i = z(R_i) the GRPO advantage. `signals/` makes the inputs.
"""
