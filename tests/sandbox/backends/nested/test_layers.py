"""A bundle becomes a folder to lay over the environment."""

import io
import json
import os
import stat
import tarfile

import pytest

from reachbox.sandbox.backends.nested import layers
from reachbox_guest.pip import export

SITE = "lib/python3.11/site-packages"


def install(environment, record, *paths):
    names = *paths, f"{record}.dist-info/RECORD"
    for name in names:
        (path := environment / SITE / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{name},,\n" for name in names) if name.endswith("RECORD") else record)


def test_a_layer_hides_all_of_the_version_that_it_replaces_and_nothing_else(tmp_path):
    base, new, layer = (tmp_path / name for name in ("base", "new", "layer"))
    install(base, "Some_Lib-1.0", "lib/kept.py", "lib/dropped.py", "lib/old/deep/a.py", "shared/of_lib.py")
    install(base, "other-1.0", "shared/of_other.py")
    install(new, "some_lib-2.0", "lib/kept.py")
    export.pack(str(new), export.records(str(base)), bundle := io.BytesIO())
    layers.unpack(io.BytesIO(bundle.getvalue()), str(layer), str(base))
    hidden = [str(path.relative_to(layer / SITE)) for path in layer.rglob("*") if path.is_char_device()]
    assert sorted(hidden) == ["Some_Lib-1.0.dist-info", "lib/dropped.py", "lib/old", "shared/of_lib.py"]
    kept = layer / SITE / "lib/kept.py"
    assert (kept.read_text(), int(kept.stat().st_mtime)) == (
        "some_lib-2.0",
        int((new / SITE / "lib/kept.py").stat().st_mtime),
    )


def bundle_of(name, files=1, **fields):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        member = tarfile.TarInfo(name)
        for field, value in fields.items():
            setattr(member, field, value)
        tar.addfile(member)
    return io.BytesIO(json.dumps({"a-1.dist-info": {"files": files}}).encode() + b"\n" + packed.getvalue())


@pytest.mark.parametrize(
    "bundle",
    [
        bundle_of("a/../escaped"),
        bundle_of("a//escaped"),
        bundle_of("a"),
        bundle_of("a/link", type=tarfile.SYMTYPE),
        bundle_of("a/pipe", type=tarfile.FIFOTYPE),
        bundle_of("a/first", files=2),
    ],
)
def test_a_bundle_that_is_short_or_holds_anything_but_files_makes_no_layer(tmp_path, bundle):
    with pytest.raises(ValueError, match="its bundle"):
        layers.unpack(bundle, str(tmp_path / "layer"), str(tmp_path / "base"))
    assert os.listdir(tmp_path) == ["layer.draft"]


def test_a_file_keeps_only_whether_it_can_be_run(tmp_path):
    layers.unpack(bundle_of("a/program", mode=0o6777), str(tmp_path / "layer"), str(tmp_path / "base"))
    assert stat.S_IMODE((tmp_path / "layer/program").stat().st_mode) == 0o755
