def test_the_file_beside_the_module_is_read():
    assert REGIONS == ["eu", "us"]
