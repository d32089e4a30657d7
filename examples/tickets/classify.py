"""The script that the tutorial starts from: `python classify.py "My parcel is late"`."""

import os
import sys

from openai import OpenAI

client = OpenAI()  # It reads OPENAI_BASE_URL and OPENAI_API_KEY.


def classify(ticket):
    prompt = (
        "Which team should handle this support ticket: account, billing, delivery, returns or "
        f"technical?\n\n{ticket}"
    )
    response = client.chat.completions.create(
        model=os.environ["MODEL"], messages=[{"role": "user", "content": prompt}], temperature=0
    )
    return response.choices[0].message.content.strip()


if __name__ == "__main__":
    print(classify(sys.argv[1]))
