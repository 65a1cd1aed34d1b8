import pandas as pd

from common.reporting import read_table, write_tables


def test_a_table_holds_no_formula_and_gives_its_names_back(tmp_path):
    names = ["=1+1", "-x", "@a", "+0.1", "'b", "NA", "0.1", 'a\r"b']
    table = pd.DataFrame({"model": names, "kind": "-k", "loss": -1 / 3, "dim": [8] * 7 + [None]})
    write_tables(tmp_path, "e", {"t": table.astype({"dim": "Int64"})})
    content = (tmp_path / "e.t.csv").read_bytes()
    assert content.startswith(b"model,kind,loss,dim\n'=1+1,'-k,-0.333333,8\n")
    assert content.endswith(b'"a\r""b",\'-k,-0.333333,\n')
    pd.testing.assert_frame_equal(read_table(tmp_path / "e.t.csv"), table, atol=1e-6)
