"""Builds the extension's loader. Without a C compiler the package installs all the same, for use from Python."""

from setuptools import Extension, setup

# The loader uses no Python header, so one wheel serves every supported version.
loader = Extension(
    "duckmine.hosts._loader",
    ["duckmine/hosts/loader.c"],
    libraries=["dl", "pthread"],
    optional=True,
    py_limited_api=True,
)

setup(ext_modules=[loader], options={"bdist_wheel": {"py_limited_api": "cp311"}})
