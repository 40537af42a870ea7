import numpy as np
import pytest

from support.tflite_files import make, pack, unpack
from tensorkiln.formats.flatbuffer import (
    SCALAR,
    STRING,
    TABLES,
    Field,
    Malformed,
    Reader,
    Table,
    Writer,
)
from tensorkiln.formats.tflite import container, schema


def written(record, table):
    return memoryview(b"".join(Writer(schema.member).finish(record, table, b"TEST")))


def sample(field):
    if field.kind == STRING:
        return "text"
    number = True if field.of == "?" else 3
    return (not field.default if field.of == "?" else number) if field.kind == SCALAR else (number,)


@pytest.mark.parametrize("union", ["builtin_options", "builtin_options_2"])
def test_every_table_of_options_survives_litert_s_own_reader_and_writer(union):
    members = [name for name in schema.OPERATOR.fields[union].of.values() if name != "NONE"]
    tables = [{k: sample(v) for k, v in schema.member(name).fields.items()} for name in members]
    model = {"subgraphs": [{"operators": [{union: each} for each in zip(members, tables)]}]}
    data = pack(unpack(b"".join(container.write_model(model, [], {}))))
    operators = container.read_model(memoryview(data))[0]["subgraphs"][0]["operators"]
    np.testing.assert_equal([each[union] for each in operators], list(zip(members, tables)))


def test_the_tables_that_are_written_out_have_every_field_of_the_schema():
    tables = [schema.MODEL]
    for table in tables:
        tables += [field.of for field in table.fields.values() if isinstance(field.of, Table)]
        theirs = [name.lower() for name in vars(make(table.name))]
        ours = [name.replace("_", "") for name in table.fields]
        tags = [f"{name}type" for name in theirs]
        assert ours == [name for name in theirs if name not in tags]


def test_a_field_from_a_newer_schema_is_refused_rather_than_dropped():
    number = Field(SCALAR, "i", 0)
    data = written({"a": 1, "b": 2}, Table("T", a=number, b=number))
    with pytest.raises(Malformed, match="a field that the schema lacks"):
        Reader(data, schema.member).root(Table("T", a=number))


def test_shared_tables_cannot_unfold_without_bound():
    table = Table("Root", rows=Field(TABLES, Table("Row", text=Field(STRING))))
    data = written({"rows": [{"text": "x" * 1000}] * 1000}, table)
    assert len(data) < 6000
    with pytest.raises(Malformed, match="unfolds"):
        Reader(data, schema.member).root(table)
