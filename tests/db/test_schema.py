from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from fusewatch.db.document import Machine, OutputCheck, Shard
from fusewatch.db.migrations import REVISIONS, alembic_config
from fusewatch.db.schema import metadata
from support.runs import MACHINE, make_result, make_row, make_run


def test_the_migrations_make_the_tables_that_are_defined(db, connections):
    with connections.writing() as connection:
        # Raises if a table, column, type, index, or unique or foreign key differs.
        command.check(alembic_config(connection))
        for table in metadata.sorted_tables:
            made = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert made == table.primary_key.columns.keys()


def test_every_migration_is_listed(connections):
    with connections.reading() as connection:
        newest_first = ScriptDirectory.from_config(alembic_config(connection)).walk_revisions()
        assert tuple(script.revision for script in newest_first) == REVISIONS[::-1]


def test_only_results_that_may_be_compared_share_a_series(db, sql):
    alike = [
        make_run([make_row()]),
        make_run([make_row(id="other", new=make_result(build="git:main", commit="abc"))]),
        make_run([make_row()], machine=MACHINE.model_copy(update={"host": "other", "cores": 64})),
    ]
    unlike = [
        make_run([make_row(case="bert")]),
        make_run([make_row(batch=8)]),
        make_run([make_row(precision="int8")]),
        make_run([make_row(shapes={"x": [1]})]),
        make_run([make_row(new=make_result(model_id="other"))]),
        make_run([make_row(new=make_result(variant="mine"))]),
        make_run([make_row(new=make_result(variant_id="other"))]),
        make_run([make_row()], threads=2),
        make_run([make_row()], machine=MACHINE.model_copy(update={"instruction_sets": ["avx512f"]})),
        make_run([make_row()], shards=[Shard(state="finished", planned_rows=1, machine=Machine(cpu="Arm"))]),
    ]
    for number, run in enumerate(alike + unlike):
        db.add_runs([run.model_copy(update={"run": str(number)})])
    sizes = sql("SELECT count(*) FROM comparisons GROUP BY series_new_id ORDER BY min(id)")
    assert sizes == [(len(alike),)] + [(1,)] * len(unlike)


def test_a_series_can_be_read_without_the_details(db, sql):
    row = make_row(
        old=make_result(build="git:yardstick", compile_s=0.5),
        new=make_result(compile_s=0.75),
        outputs=[OutputCheck(name="y", passed=True, element_error=0.25, rms_error=1, rms_limit=2)],
    )
    db.add_runs([make_run([row], kind="nightly")])
    assert sql(
        "SELECT kind, build, rate_old, rate_new, metrics, tolerance_used "
        "FROM comparisons JOIN builds ON builds.id = build_old_id"
    ) == [("nightly", "git:yardstick", 100, 101, '{"compile_time":[0.5,0.75]}', 0.5)]
