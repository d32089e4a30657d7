def solve(model, question):
    reply = model(question + "\nEnd with the answer alone on the last line.")
    return reply.strip().split("\n")[-1]
