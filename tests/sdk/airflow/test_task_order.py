"""A loop over what has no order, such as a set of objects, differs from one import to the next."""

import pytest

from headrace import testing

ORDER = "from airflow.providers.standard.operators.python import PythonOperator as Python; "
ORDER += "import dataclasses, functools; Table = dataclasses.make_dataclass('Table', ['name']); "
ORDER += "names = Variable.get('names').split(); a, b = (lambda: 'a'), (lambda: 'b'); "
ORDER += "show = lambda x, at=0: str(x)"


@pytest.fixture
def run_with(load):
    def run_with(body, deployed, on_runner):
        dag = load(f"{ORDER}\nwith DAG('d'):\n    {body}", variables={"names": deployed})["d"]
        return testing.run(dag, variables={"names": on_runner})

    return run_with


def looped(making):
    return f"for i, name in enumerate(names): {making}"


@pytest.mark.parametrize(
    "body",
    [
        looped("task(show, task_id='t')(name)"),
        looped("task(show, task_id='t')(Table(name), at=str(datetime.now()))"),
        looped("task((lambda x: lambda: x)(name), task_id='t')()"),
        looped("task(lambda x=name: x, task_id='t')()"),
        looped("Python(task_id=f't{i}', python_callable=globals()[name])"),
        looped("Python(task_id=f't{i}', python_callable=show, op_kwargs={'x': name})"),
        looped("Python(task_id=f't{i}', python_callable=functools.partial(show, name))"),
        looped("BashOperator(task_id=f't{i}', bash_command=f'echo {name}')"),
        looped("BashOperator(task_id=f't{i}', bash_command='echo', params={'x': name})"),
        looped("task(show, task_id='t').partial(x=name).expand(at=[1])"),
        "task(show, task_id='t').expand(x=names)",
        "task(show, task_id='t').expand_kwargs([{'x': name} for name in names])",
        "task_group(group_id='g')(lambda x: task(show, task_id='t')(x)).expand(x=names)",
    ],
)
def test_no_task_runs_another_s_callable_or_arguments(run_with, body):
    assert run_with(body, "a b", "a b").state.value == "success"
    ended = run_with(body, "a b", "b a")
    assert ended.state.value == "failed"
    assert all("sorted(...)" in task.error for task in ended.tasks.values())


@pytest.mark.parametrize(
    ("body", "on_runner"),
    [
        (looped("task(show, task_id='t')(name)"), "b c"),  # as a window of days slides
        (looped("task(show, task_id=name)(name, at=datetime.now())"), "b a"),
        ("task(show, task_id='t').expand(x=names)", "b c"),
    ],
)
def test_arguments_may_still_follow_variables_and_the_clock(run_with, body, on_runner):
    assert run_with(body, "a b", on_runner).state.value == "success"


@pytest.mark.parametrize(
    "making",
    [
        "task(show, task_id='t')(name, at=datetime.now())",
        "task(show, task_id='t')(name, at=datetime.now().isoformat())",
        "BashOperator(task_id=f't{i}', bash_command=f'echo {name} {datetime.now()}')",
        "task(show, task_id='t')(f'postgres://me:{os.urandom(4).hex()}@{name}')",
        "task(show, task_id='t')({'password': os.urandom(4).hex()})",
    ],
)
def test_the_spec_depends_neither_on_the_clock_nor_on_a_secret(load, making):
    source = f"{ORDER}\nwith DAG('d'):\n    {looped(making)}"
    first, second = (load(source, variables={"names": "a b"})["d"].spec for _ in "12")
    assert first == second
