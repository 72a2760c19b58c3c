"""The releases that tfc installs by default, and the hashes that official archives must have."""

DEFAULT_WHEEL = "2.22.0"
LAST_TARBALL = "2.18.1"

# Where the last tarball was never built, or has no known hash.
DEFAULT_TARBALLS = {"cpu-darwin-x86_64": "2.16.2", "gpu-linux-x86_64": "2.18.0"}

# tensorflow-text follows TensorFlow's major and minor numbers, with patch numbers of its own.
TEXT_VERSIONS: dict[tuple[int, ...], str] = {
    (2, 22): "2.22.0",
    (2, 21): "2.21.1",
    (2, 20): "2.20.1",
    (2, 19): "2.19.0",
    (2, 12): "2.12.1",
}

# As sha256sum prints them. Those of wheels were computed from downloads. Those of tarballs are
# what other projects' build files record.
_SHA256 = """
b5b57697490310f8fc178a8c86d6d5522eba5f141ba7ee198a1b3980365be516  tensorflow-2.22.0-cp311-cp311-macosx_12_0_arm64.whl
582a6dce72f9dc1b6f9e975ecc95244535ad430aa424b4355f8e972d8d9d24ed  tensorflow-2.22.0-cp311-cp311-manylinux_2_27_aarch64.whl
846a8605257ec92fb951298715e93c56def5c098eaedb79a9b0656f448c4c163  tensorflow-2.22.0-cp311-cp311-manylinux_2_27_x86_64.whl
007c4186936a6a931bd59bddb6c6bd3af0172382e660b99044374fabed066792  tensorflow_text-2.22.0-cp311-cp311-manylinux_2_27_x86_64.whl
c9fdeb93208b2fa4d6e5ecc0ca7da4a492bfd30e03b7219fbcbcbc7a2ce5070c  tensorflow_text-2.21.1-cp311-cp311-manylinux_2_27_x86_64.whl
6d4572c349932bb08b045919813e835760f194c78b073ce43da2c1b68fba854e  tensorflow_text-2.20.1-cp311-cp311-manylinux2014_x86_64.manylinux_2_17_x86_64.whl
23468daf9ccc8220317b0457e9a72e199a78894fda269dec68e5188e153887e6  tensorflow_text-2.19.0-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl
9d5751ff8ad3eea2f32641e65bf29814a1b6059f0dc0ccb09d44676f26fbf6ac  tensorflow_text-2.12.1-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl
8650f30f7d78344c8d0169dd3f3e27dc918970c27f74fe6b73c71dd54fe3d73e  tensorflow_cpu-2.22.0-cp311-cp311-manylinux_2_27_x86_64.whl
2b847d217b02ee7731ed91431daf3250daa0196c3c94614d23be27232e6e5b6c  tensorflow_cpu-2.21.0-cp311-cp311-manylinux_2_27_x86_64.whl
cf756bbe2d256e942ab5d0ad2c858fb40017581494febdb4387c149b1afde780  tensorflow_cpu-2.20.0-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl
0b6d72bd09c267e7573757bd309f5b1e2cdb02577339991da751f3a1411e4dae  tensorflow_cpu-2.19.1-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl
e8c7047552a2d759f3e65ac13e36dd24bb5fec2e6576e848287811ec44b3d62f  tensorflow_cpu-2.12.0-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl
d4c3a3a9363bf42999adedbbd514e3a133be2d62f61fee9cfa46aaefb087c09e  tensorflow_cpu_aws-2.15.1-cp311-cp311-manylinux_2_17_aarch64.manylinux2014_aarch64.whl
92cc4ff90710a2dfa901994503a65545a75ea7a7ffe830344c201d4a5eee1190  tensorflow_cpu_aws-2.12.0-cp311-cp311-manylinux_2_17_aarch64.manylinux2014_aarch64.whl
6933b6a298bcce3b302fa55c6943a2e2caba44601d0e5d0a86cae248fd90da8f  tensorflow_macos-2.15.0-cp311-cp311-macosx_12_0_arm64.whl
8f95c332ee60a32691963adab31b6afa29a2302de05fc4cd6009cd96866a6886  tensorflow_macos-2.13.1-cp311-cp311-macosx_12_0_arm64.whl
9c9b14fbb73ec4cb0f209722a1489020fd8614c92ae22589f2309c48cefdf21f  tensorflow_macos-2.12.0-cp311-cp311-macosx_12_0_arm64.whl
b692795f3ad198c531b02aeb2bc8146568d24aaf6a5dbf5faa43907c4028fd73  2.18.1/libtensorflow-cpu-linux-x86_64.tar.gz
61258fbcc8ff57d2868fa56f20edc06443a29eb2169b9f04515a405d5f1432ec  2.18.1/libtensorflow-cpu-darwin-arm64.tar.gz
6ca25aae03548cf76f6f68f00bdf53ec39710f08cee23bf6419b9e6e27feca5c  2.18.0/libtensorflow-gpu-linux-x86_64.tar.gz
26b17967afbe99ef89c16f59b366d62b14c55c5c583af6e70aed8c3b3147ee9f  2.16.2/libtensorflow-cpu-darwin-x86_64.tar.gz
f0fd1eb5db9e4e0603f10aec289574d1decb54f73b675f0ce476fea1f05838c8  libtensorflow-cpu-linux-x86_64-2.15.0.tar.gz
"""  # noqa: E501


def pinned_sha256(path: str) -> str | None:
    """Return the hash of the official archive that `path` ends with, if it is known."""
    pins = (line.split() for line in _SHA256.strip().splitlines())
    return next((sha256 for sha256, name in pins if path.endswith(f"/{name}")), None)
