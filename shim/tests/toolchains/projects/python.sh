#!/bin/sh
# A wheel in a simple index, and a project for pip or uv whose test uses it.

cd "$ROOT/outside" || exit
wheel=greeting-1.0-py3-none-any.whl
info=greeting-1.0.dist-info
mkdir $info registry/greeting
echo 'TEXT = "hello"' > greeting.py
printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
printf '%s,,\n' greeting.py $info/METADATA $info/WHEEL $info/RECORD > $info/RECORD
python3 -m zipfile -c registry/$wheel greeting.py $info
echo "<!DOCTYPE html><a href='../$wheel'>$wheel</a>" > registry/greeting/index.html

cd "$ROOT/project" || exit
printf -- '--index-url %s\n--trusted-host registry.test\ngreeting\n' "$REGISTRY" > requirements.txt
cat > pyproject.toml <<END
[project]
name = "demo"
version = "0.1.0"
requires-python = ">=3.9"
dependencies = ["greeting"]

[[tool.uv.index]]
url = "$REGISTRY"
default = true
END
cat > test_demo.py <<'END'
import unittest

import greeting


class Demo(unittest.TestCase):
    def test_greets(self):
        self.assertEqual(greeting.TEXT, "hello")
END
