"""The paper's evaluation protocols, and the measures and tests of their results."""
