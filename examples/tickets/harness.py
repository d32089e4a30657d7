def solve(model, question):
    prompt = (
        "Which team should handle this support ticket: account, billing, delivery, returns or "
        f"technical?\n\n{question}"
    )
    return model([{"role": "user", "content": prompt}], temperature=0).strip()
