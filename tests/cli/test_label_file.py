"""`label --file`."""

import csv
import io

from tests.support.home import message


def exported(home):
    return list(csv.DictReader(io.StringIO(home("decisions", "--sample", 9, "--csv").out.lstrip("\ufeff"))))


def saved(home, rows, **labels):
    """As a spreadsheet in Germany would, below a title."""
    writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter=";")
    writer.writeheader()
    writer.writerows(row | {"label": labels.get(row["id"].replace("-", ""), row["label"])} for row in rows)
    return home.write("sample.csv", ("My sample\r\n" + text.getvalue()).encode("utf-16"))


def labels(home):
    return [row["label"] for row in home.rows("decisions")]


def test_labels_come_back_from_a_spreadsheet_and_newer_ones_stay(each_database):
    home = each_database
    home.run(*(message(number, number, "bob", "=1;\nslow") for number in range(1, 7)))
    home("label", "D-1", "right")
    home("label", "D-2", "right")
    rows = exported(home)
    home("label", "D-2", "wrong")
    home("label", "D-3", "wrong", "--reason", "I checked.")
    file = saved(home, rows, D1="wrong", D3="right", D4=" Right", D5="maybe")

    result = home("label", "--file", file, status=1)

    assert result.out == "Labelled 2 Decisions (1 unchanged, 1 empty, 2 rejected).\n"
    assert "must be right, wrong or empty" in result.err
    assert "D-3 was labelled wrong by" in result.err
    assert labels(home) == ["wrong", "wrong", "wrong", "right", None, None]
    home("label", "D-1", "right")
    assert home.one("label", "--file", file, status=1)["labelled"] == 0


def test_a_file_of_ones_own_replaces_no_label_and_one_from_another_log_is_refused(mandated):
    mandated.run(*(message(number, number, "bob", "slow") for number in range(1, 4)))
    mandated("label", "D-1", "right")
    own = "Decision,Verdict,Trigger\nD-1,wrong\nd-2,wrong\nD-3,wrong,inbox:77\nD-9,right\n"
    columns = ("--column", "id=Decision", "--column", "label=Verdict")

    assert mandated.one("label", "--file", "-", *columns, stdin=own, status=1)["rejected"] == 3
    assert labels(mandated) == ["right", "wrong", None]
    assert "either" in mandated("label", "D-1", status=2).err
