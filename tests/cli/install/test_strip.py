"""``tfc install --strip``, and what else a deployment can leave out."""

import sys

from tests.cli.install.archives import pack_tarball, pack_wheel
from tests.support import run, run_python
from tfc._formats import cache


def has_symbol_table(library):
    return ".symtab" in run("readelf", "--sections", library).stdout


def test_the_real_library_shrinks_and_runs_custom_ops_without_the_installers_packages(
    install, real_library, tokenizer, models, tmp_path
):
    files = [real_library, real_library.with_name("libtensorflow_framework.so.2")]
    wheel = pack_wheel(tmp_path, "whole", "1", {f"tensorflow/{file.name}": file for file in files})
    folder = install("--source", wheel, "--strip", "--dest", tmp_path / "dest")
    size = sum((folder / "lib" / file.name).stat().st_size for file in files)
    assert size < 0.8 * sum(file.stat().st_size for file in files)

    code = """
        import sys
        sys.modules.update(dict.fromkeys(["filelock", "pip", "tqdm"]))
        import tfc
        print(tfc.load(sys.argv[1])(x=[1.0, 2.0])["y"].tolist())
        [op] = tfc.load_op_library(sys.argv[2])
        print(getattr(tfc.ops, op)([97, 98, 32, 99], [0, 4])[0].tolist())
    """
    printed = run_python(code, models("affine"), *tokenizer.values(), env={"TFC_LIBRARY": folder})
    assert printed == "[2.5, 3.0]\n[97, 98, 99]\n"


def test_the_cache_keeps_both_kinds_apart(install, server, tarball):
    url = server.serve(tarball)
    whole, stripped = install("--source", url), install("--source", url, "--strip")
    assert cache.current_install() == stripped
    assert has_symbol_table(cache.library_in(whole))
    assert not has_symbol_table(cache.library_in(stripped))
    assert (stripped / "lib/libtensorflow.so").is_symlink()

    assert install("--source", url, "--strip") == stripped
    assert len(server.requests) == 2


def test_dest_gets_the_kind_that_was_last_asked_for(install, tarball, tmp_path):
    for options in ([], ["--strip"], []):
        folder = install("--source", tarball, "--dest", tmp_path / "dest", *options)
        assert has_symbol_table(cache.library_in(folder)) == (not options)


def test_the_hash_is_checked_before_anything_is_stripped(install, refuse, tarball, tmp_path):
    options = ["--source", tarball, "--dest", tmp_path / "dest"]
    install(*options)
    message = refuse(*options, "--strip", "--sha256", "0" * 64)
    assert "wrong file" in message
    assert "Stripping" not in message


def test_a_file_that_cannot_be_stripped_installs_nothing(refuse, tmp_path):
    archive = pack_tarball(tmp_path / "own.tgz", {"lib/libtensorflow.so.2": b"not a library"})
    assert "Could not strip libtensorflow.so.2" in refuse("--source", archive, "--strip")


def test_without_the_program_nothing_is_downloaded(refuse, server, tarball, monkeypatch):
    monkeypatch.setenv("PATH", sys.prefix)
    assert "binutils" in refuse("--source", server.serve(tarball), "--strip")
    assert server.requests == []
