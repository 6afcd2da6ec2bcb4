"""Build the core, and one engine for each instruction set and dtype.

Each Cython source is translated once. The results of translation and compilation are cached in
build/ under a hash of their inputs, so pip's isolated and editable builds of a checkout share them.

Environment variables:

FASTMLP_BUILD_ISAS=generic,avx2
    Build only these instruction sets.
FASTMLP_SANITIZE=address,undefined (or thread)
    Build with these sanitizers, bounds checks and assertions.
FASTMLP_GENERIC_BYTES=64
    Give the generic engines the vector and tile shapes of AVX-512, to test those on any CPU.

docs/platforms.md covers compilers and cross-compilation.
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import Cython
import numpy as np
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class InstructionSet(NamedTuple):
    vector_bytes: int
    flags: list[str]
    base: str | None = None  # if set, only the integer kernels differ from this instruction set


AVX2_FLAGS = ["-mavx2", "-mfma"]
AVX512_FLAGS = [*AVX2_FLAGS, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]
X86_INSTRUCTION_SETS = {
    "avx2": InstructionSet(32, AVX2_FLAGS),
    "avx2_vnni": InstructionSet(32, [*AVX2_FLAGS, "-mavxvnni"], base="avx2"),
    "avx512": InstructionSet(64, AVX512_FLAGS),
    "avx512_vnni": InstructionSet(64, [*AVX512_FLAGS, "-mavx512vnni"], base="avx512"),
}
CYTHON_SOURCES = {
    "core": Path("src/core/core.pyx"),
    "engine": Path("src/engine/engine.pyx"),
    "integer_engine": Path("src/engine/integer_engine.pyx"),
}
HEADERS = sorted([*Path("src").rglob("*.h"), *Path("fastmlp/include").rglob("*.h")])
# The environment variables that setuptools or the compiler apply to a build.
COMPILER_VARIABLES = [
    "ARCHFLAGS",
    "CC",
    "CFLAGS",
    "CPATH",
    "CPPFLAGS",
    "C_INCLUDE_PATH",
    "LDFLAGS",
    "LDSHARED",
    "LIBRARY_PATH",
    "MACOSX_DEPLOYMENT_TARGET",
    "SDKROOT",
]


def split_variable(name: str) -> list[str]:
    """Return the shell words of the environment variable `name`."""
    words = shlex.split(os.environ.get(name, ""), posix=os.name == "posix")
    return [word.strip('"') for word in words]


def find_target() -> tuple[str, str]:
    """Return the target system and CPU, which differ from this machine's when cross-compiling."""
    tag = sysconfig.get_platform()
    system = tag.split("-")[0]
    cpu = tag.split("-")[-1]
    if system == "macosx":
        # The engines depend on the architecture, so a universal Python builds for only one.
        default = platform.machine() if cpu == "universal2" else cpu
        cpus = {word for word in split_variable("ARCHFLAGS") if word != "-arch"} or {default}
        selected = " and ".join(sorted(cpus))
        if selected != cpu:
            os.environ["ARCHFLAGS"] = f"-arch {selected}"
            os.environ["_PYTHON_HOST_PLATFORM"] = tag.removesuffix(cpu) + selected
        cpu = selected
    cpu = {"amd64": "x86_64", "arm64": "aarch64"}.get(cpu, cpu)
    if cpu != "x86_64" and (cpu != "aarch64" or system == "win"):
        sys.exit(f"the target must be x86-64, or aarch64 outside Windows, got {system} {cpu}")
    return system, cpu


def find_compiler(system: str) -> tuple[list[str], bytes]:
    """Return the C compiler's command and its `--version` output."""
    command = split_variable("CC")
    if system != "win":
        command = command or shlex.split(sysconfig.get_config_var("CC"))
        return command, subprocess.check_output([*command, "--version"])
    command = command or [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu"]
    version = b""
    with suppress(OSError):
        version = subprocess.run([*command, "--version"], capture_output=True).stdout
    if b"clang" not in version or b"windows-msvc" in version:
        sys.exit(
            f"On Windows, CC must be a Clang that targets MinGW, got `{' '.join(command)}`. MSVC "
            "has no vector types, and GCC misaligns AVX vectors on the stack. Unset CC to use the "
            "Clang in the ziglang package, which pip installs for an isolated build."
        )
    return command, version


def get_instruction_sets(system: str, cpu: str) -> dict[str, InstructionSet]:
    """Return every instruction set of the target, from the slowest to the fastest."""
    generic_bytes = int(os.environ.get("FASTMLP_GENERIC_BYTES", 16))
    instruction_sets = {"generic": InstructionSet(generic_bytes, ["-Wno-psabi"])}
    if cpu == "x86_64":
        return instruction_sets | X86_INSTRUCTION_SETS
    # Apple's baseline includes the dot product. A base engine must have the same vector width.
    flags = [] if system == "macosx" else ["-march=armv8.2-a+dotprod"]
    base = "generic" if generic_bytes == 16 else None
    return instruction_sets | {"dotprod": InstructionSet(16, flags, base)}


def select_instruction_sets(available: list[str]) -> list[str]:
    """Return the names in `available` that FASTMLP_BUILD_ISAS selects, by default all."""
    value = os.environ.get("FASTMLP_BUILD_ISAS")
    requested = value.split(",") if value else available
    if not set(requested) <= set(available):
        sys.exit(f"FASTMLP_BUILD_ISAS must be a subset of {','.join(available)}, got {value}")
    return [name for name in available if name in requested]


def write_if_changed(path: Path, text: str) -> Path:
    if not path.exists() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return path


def hash_inputs(settings: object, paths: list[Path]) -> str:
    """Return a hash of `settings` and of the names and contents of `paths`."""
    contents = [(path.as_posix(), hashlib.sha256(path.read_bytes()).digest()) for path in paths]
    return hashlib.sha256(repr((settings, contents)).encode()).hexdigest()


def get_hash_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.sha256")


def is_up_to_date(output: Path, input_hash: str) -> bool:
    hash_path = get_hash_path(output)
    return output.exists() and hash_path.exists() and hash_path.read_text() == input_hash


class Configuration:
    """The target, the compiler and the flags of a build."""

    def __init__(self) -> None:
        self.system, self.cpu = find_target()
        self.compiler, self.compiler_version = find_compiler(self.system)
        self.is_clang = b"clang" in self.compiler_version
        self.sanitizers = os.environ.get("FASTMLP_SANITIZE")
        self.instruction_sets = get_instruction_sets(self.system, self.cpu)
        self.selected_isas = select_instruction_sets(list(self.instruction_sets))
        variant = "sanitized" if self.sanitizers else "generated"
        self.directory = Path("build", variant, f"{self.system}-{self.cpu}")

    def get_compile_flags(self) -> list[str]:
        # The list is complete, because CFLAGS in the environment replaces Python's own flags.
        flags = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
        flags += ["-fno-wrapv", "-fno-strict-aliasing"]
        if self.cpu == "x86_64":
            flags += ["-mno-avx"]  # overrides -march in CFLAGS; each engine enables its own flags
        if not self.is_clang:
            flags += ["-fschedule-insns", "-fsched-pressure"]  # interleaves dependency chains
        if self.system == "win":
            flags += ["-DMS_WIN64="]  # older Pythons define it only for MSVC
            flags += ["-DWIN32_LEAN_AND_MEAN"]
            flags += ["-DCYTHON_EXTERN_C=extern __declspec(dllexport)"]  # for threadpoolctl
            if sysconfig.get_config_var("Py_GIL_DISABLED"):
                flags += ["-DPy_GIL_DISABLED=1"]  # both Windows builds share their headers
        else:
            flags += ["-pthread"]
        if not self.sanitizers:
            return [*flags, "-DNDEBUG", "-Wno-all"]  # the analyses for warnings slow the build
        flags += ["-UNDEBUG", "-O1", "-g1"]
        return [*flags, f"-fsanitize={self.sanitizers}", "-fno-sanitize-recover=all"]

    def get_link_flags(self) -> list[str]:
        flags = ["-pthread"]
        if self.system == "win":
            suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
            flags = ["-O2", "-s", f"-lpython{sysconfig.get_config_var('py_version_nodot')}{suffix}"]
        return [*flags, f"-fsanitize={self.sanitizers}"] if self.sanitizers else flags

    def make_extension(
        self, name: str, unit: str, macros: dict[str, object], flags: list[str]
    ) -> Extension:
        """Return the module `name`, which compiles the translation of CYTHON_SOURCES[unit].

        Its source is a stub that defines `macros` and includes the translation. Each module needs
        a separate source file, or their object files would collide.
        """
        module = name.rpartition(".")[2]
        if unit != "core":
            macros = macros | {f"PyInit_{unit}": f"PyInit_{module}"}
        lines = [f"#define {macro} {value}\n" for macro, value in macros.items()]
        stub = self.directory / f"{module}_module.c"
        write_if_changed(stub, "".join(lines) + f'#include "{unit}.c"\n')
        extension = Extension(
            name,
            [stub.as_posix()],
            include_dirs=["src/platform", "fastmlp/include", np.get_include()],
            extra_compile_args=self.get_compile_flags() + flags,
            extra_link_args=self.get_link_flags(),
        )
        extension.unit = unit
        return extension

    def make_core(self) -> Extension:
        macros = {
            "VECTOR_BYTES": 16,
            "REAL_BYTES": 8,
            "NPY_NO_DEPRECATED_API": "NPY_1_7_API_VERSION",
        }
        # The core is mostly calls to Python's C API, which -O3 compiles slowly for no gain.
        # The other flags keep GCC's loop optimizations for the vector arithmetic.
        flags = ["-O2", "-ftree-vectorize", "-fpeel-loops", "-funswitch-loops"]
        if self.sanitizers or self.is_clang:
            flags = []
        return self.make_extension("fastmlp._core", "core", macros, flags)

    def make_engine(self, isa: str, real_bytes: int) -> Extension:
        vector_bytes, flags, base = self.instruction_sets[isa]
        dtype = f"float{8 * real_bytes}"
        macros = {
            "VECTOR_BYTES": vector_bytes,
            "REAL_BYTES": real_bytes,
            "CYTHON_INLINE": "inline __attribute__((always_inline, unused))",
        }
        if base:
            macros["BASE_ENGINE_MODULE"] = f'"fastmlp._engines.{base}_{dtype}"'
        unit = "integer_engine" if base else "engine"
        return self.make_extension(f"fastmlp._engines.{isa}_{dtype}", unit, macros, flags)

    def make_extensions(self) -> list[Extension]:
        """Return the core and the engines. The integer engines are last, being the smallest."""
        sets = self.instruction_sets
        full_isas = dict.fromkeys(sets[isa].base or isa for isa in self.selected_isas)
        isas = [*full_isas, *(isa for isa in self.selected_isas if sets[isa].base)]
        engines = [self.make_engine(isa, real_bytes) for isa in isas for real_bytes in (4, 8)]
        return [self.make_core(), *engines]

    def translate_unit(self, unit: str, force: bool) -> None:
        """Translate CYTHON_SOURCES[unit] to C, unless the cached translation is up to date."""
        source = CYTHON_SOURCES[unit]
        output = self.directory / f"{unit}.c"
        system_directory = "src/platform/windows" if self.system == "win" else "src/platform/unix"
        directives = {
            "language_level": 3,
            "boundscheck": bool(self.sanitizers),
            "wraparound": False,
            "cdivision": True,
            "freethreading_compatible": True,
            "optimize.use_switch": False,  # two tile heights are equal on some engines
        }
        module = "fastmlp._core" if unit == "core" else f"fastmlp._engines.{unit}"
        arguments = [source.as_posix(), "--module-name", module, "-o", output.as_posix()]
        arguments += [f"-X{name}={value}" for name, value in directives.items()]
        for directory in ["src", "src/platform", system_directory, self.directory.as_posix()]:
            arguments += ["-I", directory]
        inputs = [*Path("src").rglob("*.px[di]"), *Path("src/platform").rglob("*.pyx")]
        inputs += source.parent.rglob("*.pyx")
        if unit == "core":
            code = f"cdef inline tuple get_built_isas():\n    return {tuple(self.selected_isas)}\n"
            inputs.append(write_if_changed(self.directory / "built.pxd", code))
        input_hash = hash_inputs([arguments, Cython.__version__, np.__version__], sorted(inputs))
        if force or not is_up_to_date(output, input_hash):
            get_hash_path(output).unlink(missing_ok=True)
            if subprocess.run([sys.executable, "-m", "cython", *arguments]).returncode:
                sys.exit(f"Cython failed to translate {source}")
            get_hash_path(output).write_text(input_hash)


class CachedBuild(build_ext):
    """Translates each Cython source once, and compiles the modules that are not cached.

    The cache compares contents. Timestamps would never match, because pip installs Cython and
    NumPy's headers in a new directory for each isolated build.
    """

    configuration: Configuration

    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        self.ignores_cache = self.force
        self.force = True  # disables the timestamp check of setuptools
        units = dict.fromkeys(extension.unit for extension in self.extensions)
        with ThreadPoolExecutor(self.parallel or 1) as executor:
            futures = [
                executor.submit(self.configuration.translate_unit, unit, self.ignores_cache)
                for unit in units
            ]
        for future in futures:
            future.result()
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name))
        cached = self.configuration.directory / "modules" / target.name
        input_hash = self.hash_extension(ext)
        for path in (target, cached):
            path.parent.mkdir(parents=True, exist_ok=True)
        if is_up_to_date(cached, input_hash) and not self.ignores_cache:
            target.unlink(missing_ok=True)  # a running process may have mapped the old file
            shutil.copy(cached, target)
            return
        get_hash_path(cached).unlink(missing_ok=True)
        if self.configuration.system == "win":
            self.build_for_windows(ext, target)
        else:
            super().build_extension(ext)
        shutil.copy(target, cached)
        get_hash_path(cached).write_text(input_hash)

    def hash_extension(self, ext: Extension) -> str:
        settings = [
            self.configuration.compiler_version,
            sys.version,
            np.__version__,
            ext.extra_compile_args,
            ext.extra_link_args,
            [self.debug, self.define, self.undef],
            [os.environ.get(name) for name in COMPILER_VARIABLES],
        ]
        translation = self.configuration.directory / f"{ext.unit}.c"
        sources = [Path("setup.py"), *map(Path, ext.sources), translation]
        return hash_inputs(settings, sources + HEADERS)

    def build_for_windows(self, ext: Extension, target: Path) -> None:
        """Compile and link with Clang, since setuptools would use MSVC."""
        compiler = self.configuration.compiler
        linked = Path(self.build_temp, target.name)  # the linker writes other files next to it
        compiled = linked.with_suffix(".o")
        linked.parent.mkdir(parents=True, exist_ok=True)
        flags = [*split_variable("CFLAGS"), *ext.extra_compile_args]
        flags += [f"-I{directory}" for directory in [*ext.include_dirs, *self.include_dirs]]
        subprocess.run([*compiler, *flags, "-c", *ext.sources, "-o", compiled], check=True)
        # Linking is a separate step, or Zig would rebuild the C runtime for each instruction set.
        flags = [*split_variable("LDFLAGS"), *ext.extra_link_args]
        flags += [f"-L{directory}" for directory in self.library_dirs if os.path.isdir(directory)]
        subprocess.run([*compiler, "-shared", compiled, *flags, "-o", linked], check=True)
        shutil.copy(linked, target)


def main() -> None:
    CachedBuild.configuration = Configuration()
    setup(
        ext_modules=CachedBuild.configuration.make_extensions(),
        cmdclass={"build_ext": CachedBuild},
    )


if __name__ == "__main__":
    main()
