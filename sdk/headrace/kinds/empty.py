from headrace.execution.call import Call, Completion


def execute(call: Call) -> Completion:
    return Completion()
