import pkgutil

import headrace


def test_no_module_has_the_name_of_a_function():
    """Importing the module would put it in the function's place."""
    modules = {each.name for each in pkgutil.iter_modules(headrace.__path__)}
    assert modules.isdisjoint(headrace.__all__)
