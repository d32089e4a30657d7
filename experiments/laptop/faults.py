"""Breaks a working harness in ways that its execution report shows."""

import re


def broken(source: str) -> dict[str, str]:
    """The harness with each fault that it can have, one at a time."""
    body, _, result = source.rstrip().rpartition("    return ")
    answered = f"{body}    answer = {result}\n    return "
    limit = r'max_tokens=\d+|stop="\\n"(?=\))'
    faults = {
        "crash": source.replace("import re, sympy", "import sympy"),
        "cut off": re.sub(limit, "max_tokens=1", source),
        "truncated": f"{answered}answer[:1]\n",
        "wrapped": f'{answered}"I think that it is " + answer + "!"\n',
    }
    return {fault: faulty for fault, faulty in faults.items() if faulty != source}
