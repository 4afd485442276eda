import unittest

from resolver import Index, resolve


class ResolveTest(unittest.TestCase):
    def test_highest_version(self) -> None:
        index: Index = {"log": {"1.9.0": {}, "2.0.0": {}, "1.10.0": {}}}
        self.assertEqual(resolve(index, {"log": "^1.2.0"}), {"log": "1.10.0"})

    def test_no_solution(self) -> None:
        index: Index = {"web": {"1.0.0": {"requires": {"log": "*"}}}}
        self.assertIsNone(resolve(index, {"web": "*"}))

    def test_conflict(self) -> None:
        index: Index = {
            "api": {"1.0.0": {"conflicts": {"tls": ">=2.0.0, <3.0.0"}}},
            "tls": {"1.0.0": {}, "2.0.0": {}},
        }
        selection = resolve(index, {"api": "*", "tls": "*"})
        self.assertEqual(selection, {"api": "1.0.0", "tls": "1.0.0"})

    def test_wide_index(self) -> None:
        plugins = [f"plugin{number:02}" for number in range(40)]
        index: Index = {
            "adapter": {
                "1.0.0": {"requires": {"zip": "^1.0.0"}},
                "2.0.0": {"requires": {"zip": "^2.0.0"}},
            },
            "web": {"1.0.0": {"requires": {"zip": "^1.0.0"}}},
            "zip": {"1.0.0": {}, "2.0.0": {}},
        }
        for name in plugins:
            index[name] = {f"{n}.0.0": {"requires": {"zip": "*"}} for n in (1, 2, 3)}
        expected = dict.fromkeys(index, "1.0.0") | dict.fromkeys(plugins, "3.0.0")
        wanted = dict.fromkeys(["adapter", "web", *plugins], "*")
        self.assertEqual(resolve(index, wanted), expected)
