def reward(candidate):
    return sum(map(ord, candidate.response)) % 101 / 100
