import zipfile

from gpu_check import bundle


def test_a_wheels_needs_are_read_for_the_other_machines_python(tmp_path, monkeypatch):
    lines = [
        "Metadata-Version: 2.1",
        "Name: one",
        "Version: 1",
        'Requires-Dist: there>=3.9; python_version == "3.12"',
        'Requires-Dist: elsewhere; python_version < "3.12"',
        'Requires-Dist: optional; extra == "all"',
    ]
    with zipfile.ZipFile(tmp_path / "one-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("one-1.dist-info/METADATA", "\n".join(lines))
    monkeypatch.setattr(bundle, "FOLDER", tmp_path)
    assert list(bundle._conditional_needs("3.12")) == ["there>=3.9"]
