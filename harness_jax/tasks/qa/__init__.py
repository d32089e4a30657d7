"""HotpotQA, MuSiQue and 2WikiMultihopQA."""
