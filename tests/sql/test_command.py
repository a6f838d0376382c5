import csv
import subprocess
import sys

import pytest

TASK = "SELECT task, -1 AS n, -1.5 AS x FROM workers WHERE worker_id = 'solo'"


def test_users_text_stays_text(query):
    assert query(TASK)[0]["task"].startswith("=cmd() \x1b[31m")
    table = query.run(TASK).stdout
    assert "=cmd() \\x1b[31m" in table
    header, row = csv.reader(query.run(TASK, "--csv").stdout.splitlines())
    assert header == ["task", "n", "x"]
    assert row[0].startswith("'=cmd() \\x1b[31m")
    assert row[1:] == ["-1", "-1.5"]


def test_every_kind_of_value_is_json(query):
    (row,) = query(
        """SELECT 1 AS a, 2 AS a, [1, 2] AS list, {'k': 'v'} AS struct, 'nan'::DOUBLE AS nan,
        TIMESTAMPTZ '2030-01-01 01:00:00+01' AS moment, INTERVAL 1 DAY AS span, NULL AS nothing,
        0.5::DECIMAL(3, 3) AS part;"""
    )
    assert row == {
        "a": 1,
        "a_2": 2,
        "list": [1, 2],
        "struct": {"k": "v"},
        "nan": None,
        "moment": "2030-01-01T00:00:00.000000Z",
        "span": "1 day",
        "nothing": None,
        "part": 0.5,
    }


def test_only_a_table_is_cut_short_and_says_so(query):
    done = query.run("FROM range(5000)")
    assert len(done.stdout.splitlines()) == 101
    assert "only the first 100 rows" in done.stderr
    assert [row["range"] for row in query("FROM range(5000) ORDER BY 1 DESC")] == [
        *reversed(range(5000))
    ]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELEC 1", "syntax error"),
        ("SELECT nope FROM calls", "nope"),
        ("SELECT tool::INT FROM calls", "Could not convert"),
        (" ", "the SQL is empty"),
        ("CREATE TABLE t (n INT)", "must end with a query"),
    ],
)
def test_bad_sql_gets_one_line(query, sql, cause):
    assert cause in query.failure(sql)


def test_sql_cannot_write_files(query, tmp_path):
    assert "disabled" in query.failure(f"COPY calls TO '{tmp_path / 'out.csv'}'; SELECT 1")
    assert not list(tmp_path.iterdir())


def test_an_unknown_report_gets_the_known_ones(query):
    assert "slow-tools" in query.failure("--report", "slow")


def test_without_duckdb_the_extra_is_named():
    program = (
        "import sys; sys.modules['duckdb'] = None\n"
        "from roundabout_sidecar.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "query", "SELECT 1"]
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "pip install '.[sql]'" in line
