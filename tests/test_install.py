# SPDX-License-Identifier: MIT
"""make install, into a folder: its files, man pages, completion and pkg-config files."""

import re
import shlex

import pytest

from harness import APPS, BUILD, LIBCUDA, ROOT, library_path, output, run

CONF = "etc/ld.so.conf.d/zz-vgpu.conf"
OPTION = r"--[a-z][a-z-]*"
DRIVER = library_path(LIBCUDA.parent)  # for a program that links it
PROGRAMS = sorted(path.name for path in (BUILD / "bin").glob("*"))


def make(target, root, prefix="/opt/v"):
    settings = [f"B={BUILD.relative_to(ROOT)}", f"DESTDIR={root}", f"PREFIX={prefix}"]
    return run("make", "-C", ROOT, "-s", "-o", "all", target, *settings, "LDCONFIG=false")


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a root"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that no test changes, where it is meant to run."""
    folder = tmp_path_factory.mktemp("prefix")
    output(make("install", "", folder))
    return folder


def test_a_staged_tree_runs_a_program(root):
    output(make("install", root))
    vgpuctl = root / "opt/v/bin/vgpuctl"
    assert "vector_add: ok" in output(run(vgpuctl, "run", "--cpu", "--", APPS / "vector_add"))
    path = output(run(vgpuctl, "run", "--cpu", "--", "printenv", "LD_LIBRARY_PATH"))
    assert path.startswith(str(root / "opt/v/lib/vgpu"))


def test_files_name_the_prefix_and_not_the_stage(root):
    output(make("install", root, "/opt/a&b"))
    unit = (root / "opt/a&b/lib/systemd/system/vgpud.service").read_text()
    assert "\nExecStart=/opt/a&b/bin/vgpud\n" in unit
    assert (root / CONF).read_text().endswith("\n/opt/a&b/lib/vgpu\n")
    assert run("grep", "-rlIF", "-e", root, "-e", "@PREFIX@", "-e", "@VERSION@", root).stdout == ""


def test_every_program_and_library_is_installed(prefix):
    for folder, pattern in [("bin", "*"), ("lib", "*.so*"), ("lib/vgpu", "*.so*")]:
        built = {path.name for path in (BUILD / folder).glob(pattern)}
        assert {path.name for path in (prefix / folder).glob(pattern)} == built


def test_nothing_installed_leads_back_to_the_checkout(prefix):
    for name in files(prefix):
        assert (prefix / name).resolve(strict=True).is_relative_to(prefix)
        if (prefix / name).read_bytes().startswith(b"\x7fELF"):
            paths = re.findall(
                r"(?:PATH|NEEDED).*\[(.*)\]", output(run("readelf", "-d", prefix / name))
            )
            assert [path for path in paths if re.search("(^|:)/", path)] == []


def test_a_private_prefix_changes_nothing_else(root):
    assert "vgpuctl run" in output(make("install", root, "/home/a/vgpu"))
    assert [path.name for path in root.iterdir()] == ["home"]


def test_a_relative_prefix_is_refused(root):
    assert "starts with a slash" in make("install", root, "here").stderr
    assert not root.exists()


@pytest.mark.parametrize("driver", ["usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib"])
def test_the_loader_prefers_a_driver_to_vgpu(root, driver):
    def first():
        output(run("unshare", "--map-root-user", "/sbin/ldconfig", "-X", "-r", root))
        cache = output(run("/sbin/ldconfig", "-p", "-C", root / "etc/ld.so.cache"))
        return re.search(r"libcuda\.so\.1 .* => (.*)/", cache)[1]

    output(make("install", root, "/usr"))
    (root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    (root / "etc/ld.so.conf.d/x86_64-linux-gnu.conf").write_text("/usr/lib/x86_64-linux-gnu\n")
    assert first() == "/usr/lib/vgpu"
    output(run("install", "-D", BUILD / "lib/vgpu/libvgpu-cpu.so", root / driver / "libcuda.so.1"))
    assert first() == f"/{driver}"


def test_uninstalling_leaves_no_file(root):
    output(make("install", root))
    output(make("uninstall", root))
    assert files(root) == []
    assert list(root.rglob("*vgpu*")) == []


def test_keys_and_edited_settings_outlast_installing_and_uninstalling(root):
    output(make("install", root))
    for name in ("key", "vgpud.conf"):
        (root / "etc/vgpu" / name).write_text("mine")
    output(make("install", root))
    output(make("uninstall", root))
    assert files(root) == ["etc/vgpu/key", "etc/vgpu/vgpud.conf"]
    assert (root / "etc/vgpu/vgpud.conf").read_text() == "mine"


def test_uninstalling_one_prefix_leaves_another(root):
    output(make("install", root, "/usr"))
    whole = files(root)
    output(make("uninstall", root, "/usr/local"))
    assert files(root) == whole


def test_pkg_config_builds_a_program_that_runs(prefix, tmp_path):
    source = tmp_path / "program.c"
    source.write_text(
        "#include <vgpu/vgpu.h>\n#include <vgpu/vgpu_netlink.h>\n"
        "int cuInit(unsigned int flags);\nint main(void) { return cuInit(0); }\n"
    )
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(output(run("pkg-config", "--cflags", "--libs", "vgpu", env=search)))
    output(run("cc", "-o", tmp_path / "program", source, *flags))
    output(run(prefix / "bin/vgpuctl", "run", "--cpu", "--", tmp_path / "program"))


def help_of(program, *command):
    return output(run(BUILD / "bin" / program, *command, "--help", env=DRIVER))


def options_in(text):
    return set(re.findall(OPTION, text)) - {"--help", "--version"}


def commands_of(program):
    """Those in a list, and those in the lines of the usage."""
    pattern = rf"^(?:  |(?:Usage:)? +{program} )([a-z][a-z-]*)(?: |$)"
    return set(re.findall(pattern, help_of(program), re.M))


def page_of(prefix, name):
    """A man page's source, less its fonts and escapes."""
    (page,) = prefix.glob(f"share/man/man*/{name}.[0-9]")
    return re.sub(r"\\f[BIR]|\\(?=-)", "", page.read_text())


def test_the_man_pages_are_well_formed(prefix):
    output(run("mandoc", "-Tlint", "-Wwarning", *prefix.glob("share/man/*/*")))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_man_page_has_the_commands_and_options_of_its_program(prefix, program):
    page = page_of(prefix, program)
    described = dict(re.findall(r"^\.SS (\S+)(.*?)(?=^\.S[SH])", page, re.M | re.S))
    assert set(described) == commands_of(program)
    if "\n.SH OPTIONS\n" in page:
        assert options_in(page.split("\n.SH OPTIONS\n")[1]) == options_in(help_of(program))
    else:
        assert described
        for command, text in described.items():
            assert options_in(text) == options_in(help_of(program, command)), command


def test_each_option_of_the_daemon_is_a_setting_in_its_man_page(prefix):
    settings = re.findall(r"^\.TP\n\.B[IR] ([a-z-]+) ", page_of(prefix, "vgpud.conf"), re.M)
    assert {f"--{name}" for name in settings} == options_in(help_of("vgpud")) - {
        "--config",
        "--check",
        "--self-test",
    }


def complete(prefix, line):
    """What bash offers at the end of `line`."""
    words = [word for word in re.split(r" |(:)", line) if word is not None]
    script = f"""
        . /usr/share/bash-completion/bash_completion
        . {prefix}/share/bash-completion/completions/{words[0]}
        PATH={prefix}/bin:$PATH COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)}
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        function=$(complete -p {words[0]} | cut -d ' ' -f 3)
        $function {words[0]} {shlex.join([words[-1], words[-2]])}
        echo "${{COMPREPLY[*]}}"
    """
    return set(output(run("bash", "-c", script, env=DRIVER)).split())


@pytest.mark.parametrize("program", PROGRAMS)
def test_completion_offers_the_commands_and_options_of_its_program(prefix, program):
    commands = commands_of(program)
    if commands:
        assert complete(prefix, f"{program} ") == commands
    for command in [[name] for name in commands] or [[]]:
        offered = complete(prefix, " ".join([program, *command, "--"]))
        assert offered - {"--help", "--version"} == options_in(help_of(program, *command))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("vgpuctl att", {"attach"}),
        ("vgpuctl --json attach --link t", {"tls", "tcp"}),
        ("vgpuctl attach --link r", {"rdma"}),
        ("vgpuctl run --link r", set()),
        ("vgpuctl attach --group roo", {"root"}),
        ("vgpuctl run --gpu node1:0 -- vgpuct", {"vgpuctl"}),
        ("vgpud --driver nv", {"nvidia"}),
        ("vgpud --key /etc/ld.so.cac", {"/etc/ld.so.cache"}),
    ],
)
def test_completion_offers_values(prefix, line, offered):
    assert complete(prefix, line) == offered
