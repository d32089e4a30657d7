"""The script that the tutorial ends with: `python route.py "My parcel is late"`."""

import os
import sys

from openai import OpenAI

import harness_jax

client = OpenAI()


def ask(messages, **options):
    response = client.chat.completions.create(
        model=os.environ["MODEL"], messages=messages, **options
    )
    return response.choices[0].message.content


classify = harness_jax.load_harness("runs/tickets/harness.py", solver=ask)

if __name__ == "__main__":
    print(classify(sys.argv[1]))
