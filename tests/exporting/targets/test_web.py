"""The web bundle: its one script, and the self-test under Node.js."""

import json
import re
import shutil
import subprocess
from collections import Counter

import pytest
from helpers import read_json, write

from pipeline import UsageError
from pipeline.exporting.targets.web import runtime
from pipeline.exporting.targets.web.joining import joined_page, joined_script


@pytest.mark.parametrize(
    ("script", "name"), [(joined_script("a.json"), "Model"), (joined_page(), "startJob")], ids=["infer", "page"]
)
def test_a_script_defines_no_name_twice_and_imports_no_file(script, name):
    names = re.findall(r"^(?:async )?(?:function\*?|class|const|let) (\w+)", script, re.MULTILINE)
    assert name in names and max(Counter(names).values()) == 1
    assert not re.search("^import ", script, re.MULTILINE)


def test_without_node_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match=r"needs Node\.js 18"):
        runtime.require_node()


@pytest.mark.parametrize("field", ["strides", "classes", "mean"])
def test_a_wrong_manifest_fails_javascript_s_self_test(bundle_of, tmp_path, field):
    bundle = shutil.copytree(bundle_of("detector", "fp32", "web"), tmp_path / "copy")
    command = ["node", bundle / "infer.mjs", "--self-test"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    network, post = manifest = read_json(bundle / "detector.json")
    holder = post if field in post else network["inputs"][0]
    holder[field] = holder[field][::-1] if field != "mean" else [value + 3 for value in holder[field]]
    write(bundle / "detector.json", json.dumps(manifest))
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "FAILED" in done.stdout
