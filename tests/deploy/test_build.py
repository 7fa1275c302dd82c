"""The image's build, with no engine: real pip, before indexes that are folders."""

import os
import sys
import zipfile

import pytest
from deploy.image import instructions
from deploy.tools import DEPLOY, run


def make_index(folder, version):
    """With a torch that has no code."""
    (folder / "torch").mkdir(parents=True)
    name, info = f"torch-{version}-py3-none-any.whl", f"torch-{version}.dist-info"
    with zipfile.ZipFile(folder / "torch" / name, "w") as wheel:
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    (folder / "torch/index.html").write_text(f'<a href="{name}">{name}</a>')


@pytest.mark.parametrize(
    ("given", "default", "installed"),
    [
        ("", "cpu", "2.13.0+cpu"),
        ("", "absent", "2.13.0"),
        ("cu126", "cpu", "2.13.0+cu126"),
        ("absent", "cpu", None),
    ],
)
def test_torch_comes_from_the_index_given_else_the_default_else_pips(
    given, default, installed, tmp_path
):
    for name, version in (("pip", "2.13.0"), ("cpu", "2.13.0+cpu"), ("cu126", "2.13.0+cu126")):
        make_index(tmp_path / name, version)
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (pip := venv / "bin/pip").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -m pip --python "{venv}/bin/python" "$@"'
    )
    pip.chmod(0o755)
    environment = {
        "PATH": f"{pip.parent}:{os.defpath}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_INDEX_URL": (tmp_path / "pip").as_uri(),
        "PIP_TRUSTED_HOST": "",  # as an argument of the build that was not given
        "TORCH_INDEX": given and (tmp_path / given).as_uri(),
        "DEFAULT_TORCH_INDEX": (tmp_path / default).as_uri(),
    }
    done = run(DEPLOY / "install-torch", env=environment, check=bool(installed))
    found = [path.stem for path in venv.glob("lib/*/site-packages/*.dist-info")]
    assert found == ([f"torch-{installed}"] if installed else [])
    assert ("MULLZERO_TORCH_INDEX" in done.stderr) == bool(done.returncode) == (not installed)


def test_no_mirrors_address_reaches_the_images_history():
    stages = {}
    for instruction, *words in instructions():
        if instruction == "FROM":
            stages[words[-1] if "AS" in words else "image"] = seen = {*stages.get(words[0], ())}
        elif instruction == "ARG" and stages:
            seen.add(words[0].partition("=")[0])
    assert stages["image"] == {"APT_PACKAGES", "CUDA_EXTRA"}


def test_the_image_looks_for_the_gpus_driver_where_gke_mounts_it():
    assert ["ENV", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"] in instructions()


@pytest.mark.parametrize(
    ("given", "extras"),
    [({}, "store"), ({"CUDA_EXTRA": "cuda", "EXTRAS": "atari,dmc"}, "store,cuda,atari,dmc")],
)
def test_the_extras_add_up(given, extras):
    (requirement,) = (word for words in instructions() for word in words if "/source[" in word)
    assert run("sh", "-c", f'echo "{requirement}"', env=given).stdout == f"/source[{extras}]\n"
