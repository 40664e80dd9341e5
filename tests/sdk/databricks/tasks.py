"""Tasks as a job file holds them."""


def after(*parents):
    """`"test:true"` is an outcome."""
    return [dict(zip(("task_key", "outcome"), each.split(":"), strict=False)) for each in parents]


def script(key, *parents, file="ok.py", args=(), **fields):
    body = {"python_file": file, "parameters": list(args)}
    return {"task_key": key, "depends_on": after(*parents), "spark_python_task": body, **fields}


def echo(key, args, *parents, **fields):
    """Its result is its arguments, as JSON."""
    return script(key, *parents, file="echo.py", args=args, **fields)


def condition(key, left, op, right, *parents):
    body = {"left": left, "op": op, "right": right}
    return {"task_key": key, "depends_on": after(*parents), "condition_task": body}


def typed(key, type, *parents, libraries=(), **body):
    return {
        "task_key": key,
        "depends_on": after(*parents),
        "libraries": list(libraries),
        type: body,
    }
