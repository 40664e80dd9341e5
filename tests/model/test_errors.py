from headrace_model.errors import suggest


def test_a_long_list_of_choices_counts_those_that_it_leaves_out():
    assert suggest("x", map(str, range(10, 30))).endswith("28, 29.")
    assert suggest("x", map(str, range(10, 60))).endswith("48, 49 and 10 more.")
