import json


def solve(model, question):
    chat = []
    for row in model.examples.nearest(question, k=4)[::-1]:
        chat.append({"role": "user", "content": row.question})
        chat.append({"role": "assistant", "content": row.answer})
    chat.append({"role": "user", "content": question})
    reply = model(chat)
    return json.loads(reply)["team"]
