"""JavaScript and R, under the default limits."""

import json

import pytest

from reachbox import Limits
from tests.support.languages import require_language

pytestmark = pytest.mark.slow

WHOLE_RUN = {
    "javascript": """#!/usr/bin/env node
const fs = require("fs");
const text = fs.readFileSync(0, "utf8") + fs.readFileSync("in/a.txt", "utf8");
fs.writeFileSync("out.txt", text.toUpperCase());
console.log([..."é中😀"].length, process.argv.slice(2).join("|"), process.env.WHO);
console.error("é");
process.exit(3);
""",
    "r": """#!/usr/bin/env Rscript
input <- file("stdin")
text <- paste0(readLines(input, warn = FALSE), readLines("in/a.txt", warn = FALSE))
cat(toupper(text), file = "out.txt")
writeLines(paste(nchar("é中😀"), paste(commandArgs(TRUE), collapse = "|"), Sys.getenv("WHO")))
message("é")
quit(status = 3)
""",
}
MODULES = {
    "commonjs": "if (require.main === module) console.log(require('./old.js').n)",
    "import": "import { n } from './new.js'; import old from './old.js'; console.log(n * old.n / 42)",
    "import.meta": "console.log(import.meta.url.startsWith('file:///work/') && 42)",
    "require and await": "const old = require('./old.js'); console.log(await Promise.resolve(old.n))",
    "await before brackets": "await (async () => console.log(42))()",
    "for await in commonjs": "(async () => { for await (n of [42]) module.exports = n; console.log(n) })()",
}
BESIDE = {"old.js": "exports.n = 42", "new.js": "export const n = 42"}


@pytest.fixture(params=["javascript", "r"])
def lang(request, runner):
    return require_language(runner, request.param)


@pytest.fixture
def node(runner):
    return lambda code, **options: runner.run(code, lang=require_language(runner, "javascript"), **options)


@pytest.fixture
def r(runner):
    return lambda code, **options: runner.run(code, lang=require_language(runner, "r"), **options)


def test_a_script_saved_on_windows_gets_its_input_and_gives_its_output(runner, lang):
    code = "\ufeff" + WHOLE_RUN[lang].replace("\n", "\r\n")
    given = {"stdin": "ü", "files": {"in/a.txt": "ñ"}, "args": ["a b", "--flag"], "env": {"WHO": "中"}}
    result = runner.run(code, lang=lang, **given)
    assert (result.stdout, result.stderr, result.exit_code) == ("3 a b|--flag 中\n", "é\n", 3)
    assert (result.files, result.outside_work, result.limits_hit) == ({"out.txt": "ÜÑ".encode()}, (), ())


def test_a_cell_shares_the_sessions_files_and_leaves_its_variables(runner, lang):
    endless = {"javascript": "console.log('begun'); for (;;);", "r": "writeLines('begun'); repeat {}"}[lang]
    with runner.session() as session:
        session.run("x = 41", files={"in/a.txt": "b"})
        cell = session.run(WHOLE_RUN[lang], lang=lang, stdin="a")
        assert (cell.exit_code, cell.files, cell.state_kept) == (3, {"out.txt": b"AB"}, True)
        with session.stream(endless, lang=lang) as events:
            assert next(iter(events)).text.startswith("begun")
            events.cancel()
            assert [*events][-1].status == "cancelled"
        after = session.run("print('.' * 500_000); x + 1")
        assert (after.value, len(after.stdout)) == ("42", 500_001)


def test_without_the_language_the_error_says_how_to_add_it(runner, lang):
    result = runner.run("1", lang=lang, env={"PATH": "/nowhere"})
    assert (result.status, result.exit_code) == ("error", 127)
    assert {"javascript": "nodejs", "r": "r-base-core"}[lang] in result.stderr
    assert "sandbox.base_image" in result.stderr


def test_either_kind_of_module_runs_as_a_script_and_as_a_cell(runner, node):
    assert node(MODULES["import"], files=BESIDE).stdout == "42\n"
    with runner.session() as session:
        results = {name: session.run(code, lang="javascript", files=BESIDE) for name, code in MODULES.items()}
    assert {name: each.stdout + each.stderr for name, each in results.items()} == dict.fromkeys(MODULES, "42\n")


@pytest.mark.parametrize(
    ("code", "exit_code", "said"),
    [
        ("1;\nthrow new Error('boom')", 1, "/work/main.js:2"),
        ("await 1;\nthrow new Error('boom')", 1, "/work/main.js:2"),
        ("await new Promise(() => {})", 13, "top-level await"),
    ],
)
def test_javascript_that_fails_says_where(node, code, exit_code, said):
    result = node(code)
    assert (result.exit_code, said in result.stderr) == (exit_code, True)


def test_node_loses_no_output_at_exit_and_sizes_its_heap_by_the_limit(node):
    code = "console.error(v8.getHeapStatistics().heap_size_limit); console.log('.'.repeat(900000)); process.exit()"
    result = node(f"const v8 = require('v8'); {code}", limits=Limits(memory="256m"))
    assert len(result.stdout) == 900_001
    assert 128 << 20 < int(result.stderr) < 256 << 20


def test_an_r_plot_is_a_figure_unless_the_script_chose_a_device(r):
    result = r("plot(1:3); hist(1:9); pdf('own.pdf'); plot(1); invisible(dev.off()); stop('late')")
    assert [(each.mime, each.data[:4]) for each in result.displays] == [("image/png", b"\x89PNG")] * 2
    assert ([*result.files], result.outside_work, result.exit_code) == (["own.pdf"], (), 1)


def test_r_computes_within_the_limits_and_reads_its_own_profile(r):
    code = """
kept <- numeric(5e6)
for (i in 1:8) garbage <- numeric(5e6)
m <- diag(300)
cat(mine, sum(m %*% m), unname(round(coef(lm(mpg ~ wt, mtcars))[2], 2)), Sys.timezone())
"""
    result = r(code, files={".Rprofile": "mine <- 7\n"}, limits=Limits(memory="256m"))
    assert (result.stdout, result.stderr, result.limits_hit) == ("7 300 -5.34 UTC", "", ())


def test_a_signal_that_ends_r_is_the_runs(r):
    result = r("tools::pskill(Sys.getpid(), 9)")
    assert (result.exit_code, result.killed) == (137, True)


def test_the_command_line_tells_the_language_by_the_suffix(cli, native, tmp_path):
    scripts = {"a.mjs": "console.log(await 1)", "b.cjs": "console.log(2)", "c.js": "console.log(3)", "d.R": "cat(4)"}
    for name, code in scripts.items():
        (tmp_path / name).write_text(code)
    lines = [*({"script": name} for name in scripts), {"code": "cat(5)", "lang": "r"}]
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, lines)))
    done = cli("run", "--backend", native, "--batch", "all.jsonl", cwd=tmp_path)
    results = [*map(json.loads, done.stdout.splitlines())]
    if lacking := [result["stderr"] for result in results if result["exit_code"] == 127]:
        pytest.skip(lacking[0])
    assert [result["stdout"].strip() for result in results] == [*"12345"]
    assert cli("run", "--backend", native, "d.R", cwd=tmp_path).stdout == "4"
