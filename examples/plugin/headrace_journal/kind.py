import json

from headrace import DefinitionError
from headrace.extending import Completion


def validate(task, root):
    if not task.config["path"].endswith(".jsonl"):
        raise DefinitionError("A journal's name must end in .jsonl.")


def execute(call):
    line = json.dumps(call.input("entry"))
    with open(call.task.config["path"], "a") as journal:
        journal.write(f"{line}\n")
    print("Appended", line)
    return Completion(result=len(line))
