import sys
from concurrent.futures import ThreadPoolExecutor

from headrace_model.bounded_cache import BoundedCache


def test_the_oldest_entries_are_dropped():
    cache = BoundedCache(2)
    for name in "abc":
        cache.put(name, name)
    assert [cache.take(name) for name in "abcc"] == [None, "b", "c", None]


def test_a_replaced_or_taken_entry_gives_its_weight_back():
    cache = BoundedCache(10)
    cache.put("a", 1, weight=9)
    cache.put("a", 2)
    cache.put("b", 3, weight=9)
    cache.take("b")
    cache.put("c", 4, weight=9)
    assert cache == {"a": 2, "c": 4}
    cache.put("d", 5)
    assert cache == {"c": 4, "d": 5}


def test_entries_that_are_put_together_weigh_as_if_put_singly():
    cache = BoundedCache(10)
    cache.put("a", 1, weight=9)
    cache.put_all({"a": 2, "b": 3}, 5)
    assert cache == {"a": 2, "b": 3}
    cache.put_all({"c": 4}, 5)
    assert cache == {"b": 3, "c": 4}


def test_an_entry_heavier_than_the_capacity_stays_only_until_the_next():
    cache = BoundedCache(10)
    cache.put("small", 1)
    cache.put("huge", 2, weight=50)
    assert list(cache) == ["huge"]
    cache.put("next", 3)
    assert list(cache) == ["next"]


def test_an_entry_that_is_asked_for_again_is_made_once_and_outlasts_others():
    cache, made = BoundedCache(2), []
    for key in "abaca":
        assert cache.get_or_make(key, lambda key=key: made.append(key) or key, len) == key
    assert (made, list(cache)) == (["a", "b", "c"], ["c", "a"])


def test_threads_that_put_the_same_keys_cost_it_no_capacity():
    cache, interval = BoundedCache(1000), sys.getswitchinterval()

    def fill(_):
        for number in range(50_000):
            cache.put(number % 1500, number)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, range(4)))
    finally:
        sys.setswitchinterval(interval)
    sizes = [cache.put(f"later {number}", number) or len(cache) for number in range(2000)]
    assert max(sizes[1000:]) == 1000
