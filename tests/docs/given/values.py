from headrace import testing


def test_the_values_keep_their_types(capsys):
    assert testing.run(sales).state == "success"
    assert "Sunday: 3.7" in capsys.readouterr().out
