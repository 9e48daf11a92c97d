import numpy as np

from mvbev.readers.cache_file import CacheFile


def load_values(directory):
    cache = CacheFile(directory, "key")
    return {n: record["x"].tolist() for n in range(-1, 9) if (record := cache.load_record(n))}


def test_damage_loses_only_later_records_and_appending_goes_on(tmp_path):
    cache, sizes, numbers = CacheFile(tmp_path, "key"), [], [5, -1, 3]
    for number in numbers:
        cache.append_record(number, {"x": np.arange(3) * number, "absent": None})
        sizes.append(cache.path.stat().st_size)
    content = cache.path.read_bytes()
    for index in range(0, len(content), 3):
        flipped = content[:index] + bytes([content[index] ^ 128]) + content[index + 1 :]
        for damaged_content in (content[:index], flipped):
            cache.path.write_bytes(damaged_content)
            CacheFile(tmp_path, "key").append_record(8, {"x": np.arange(3) * 8})
            intact = [n for n, size in zip(numbers, sizes, strict=True) if size <= index]
            assert load_values(tmp_path) == {n: [0, n, 2 * n] for n in [*intact, 8]}


def test_the_latest_record_wins_and_a_key_covers_whole_arrays(tmp_path):
    key = np.zeros(2000)
    for value in (1, 2):
        CacheFile(tmp_path, key).append_record(0, {"x": np.array(value)})
    assert CacheFile(tmp_path, key).load_record(0)["x"] == 2
    key[1000] = 1e-12
    assert CacheFile(tmp_path, key).load_record(0) is None
