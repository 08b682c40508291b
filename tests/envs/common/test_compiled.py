from envs.common.compiled import hash_sources


def test_hash_sources_changes_with_a_transitive_import_in_a_sub_package(tmp_path):
    package = tmp_path / "envs" / "outer" / "inner"
    package.mkdir(parents=True)
    (package / "caller.py").write_text("from envs.outer.inner.middle import f\n")
    (package / "middle.py").write_text("from envs.outer.inner.leaf import (\n    g,\n)\n")
    hashes = set()
    for source in ("g = 1", "g = 2"):
        (package / "leaf.py").write_text(source)
        hashes.add(hash_sources.__wrapped__(package / "caller.py", tmp_path))
    assert len(hashes) == 2
