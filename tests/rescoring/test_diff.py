"""What `scoreband diff` says of two runs' folders."""

from collections import Counter

import polars as pl
import pytest

REPORTED = ["status", "raw_score", "max_raw_score", "flags"]
SCALED = [*REPORTED, "scale_score", "scale_lower", "scale_upper", "level"]


def causes(found):
    fields = ("kind", "form", "subject", "field", "old", "new")
    return [tuple(edit[name] for name in fields) for edit in found["causes"]]


def test_a_changed_parameter_is_traced_to_examinees_levels_and_schools(programme, diff):
    more = '[report]\ngroup_by = "school"\n'
    old, before = programme.run(more), programme.bank.filter(item_id="A5")["b"].item()
    programme.shift("A5", 1.5)
    new = programme.run(more)
    found = diff(old, new)
    effects = found["effects"]
    assert causes(found) == [("parameter changed", None, "A5", "b", before, before + 1.5)]
    assert found["changed_person_ids"] == new.differing(old, *SCALED) != []
    assert [(f["form"], f["identical"]) for f in effects["forms"]] == [("A", False), ("B", True)]

    change = new.scores["scale_score"] - old.scores["scale_score"]
    overall = effects["overall"]
    assert (overall["up"], overall["down"]) == ((change > 0).sum(), (change < 0).sum())
    assert overall["largest_change"] == max(change, key=abs)
    moves = Counter(zip(old.scores["level"], new.scores["level"], strict=True))
    assert {(m["old"], m["new"]): m["n"] for m in overall["transitions"] if m["n"]} == moves
    assert overall["level_up"] == moves["Low", "Middle"] + moves["Middle", "High"] > 0
    for group in effects["groups"]:
        own = new.scores["school"] == group["name"]
        assert group["mean_change"] == pytest.approx(change.filter(own).mean())
        shares = [100 * (r.scores["scale_score"].filter(own) >= 540).mean() for r in (old, new)]
        assert list(group["at_or_above"][1].values()) == ["High", *map(pytest.approx, shares)]

    changed = new.scores.filter(pl.col("person_id").is_in(found["changed_person_ids"]))
    assert {r["group"]: r["pages"] for r in effects["reissue"]} == Counter(changed["school"])
    assert [row["new_scale_upper"] for row in found["examinees"]] == [*changed["scale_upper"]]
    assert new.table("changes").to_dicts() == found["examinees"]
    assert new.manifest["changes"]["changed"] == changed.height
    assert "kid" not in str(new.manifest["changes"])


def test_each_kind_of_key_edit_and_setting_is_named(programme, diff):
    programme.settings["items"] = 'options = "any"'  # so the marks kept depend on the key
    old = programme.run()
    for item, key in (("A4", "E"), ("A5", "B|C"), ("A6", "ALL")):
        programme.edit("items", item, key=key)
    programme.edit("items", "B7", role="dropped")
    found = diff(old, programme.run('[scoring]\nlevel = 0.9\n[rescoring]\nreason = "Appeal 12"'))
    assert causes(found) == [
        ("key changed", "A", "A4", "key", "A", "E"),
        ("second key accepted", "A", "A5", "key", "B", "B|C"),
        ("credit to all", "A", "A6", "key", "C", "ALL"),
        ("item dropped", "B", "B7", "role", "operational", "dropped"),
        ("setting changed", None, None, "scoring.level", 0.95, 0.9),
    ]
    assert found["data"]["responses_changed"] == 0
    assert found["reason"] == "Appeal 12"


def test_data_edits_are_found_in_a_reordered_file_and_move_nobody_else(programme, diff):
    more = '[norms]\nlocal = true\n[report]\ngroup_by = "school"\n'
    old = programme.run(more)
    was_right = programme.responses.filter(person_id="kid8")["c0"].item() == "A"
    programme.edit("responses", "kid8", c0="B" if was_right else "A")
    programme.edit("responses", "kid1", name="Renamed")
    programme.append(20, forms="A")
    programme.responses = programme.responses.filter(pl.col("person_id") != "kid10").reverse()
    new = programme.run(more)
    found = diff(old, new)
    assert new.differing(old, "local_percentile_rank")
    assert found["changed_person_ids"] == ["kid8"]
    assert found["removed_person_ids"] == ["kid10"]
    assert set(found["added_person_ids"]) == {f"kid{n}" for n in range(1160, 1180)}
    assert found["data"]["by_item"] == {"c0": 1}
    assert found["data"]["details_changed"] == {"name": 1}
    assert [form["identical"] for form in found["effects"]["forms"]] == [False, True]
    assert found["effects"]["reissue"][-1] == {
        "group": "Tiny",
        "file_stem": "Tiny",
        "examinees": 3,
        "pages": 1,
    }


def test_a_battery_that_changes_changes_its_examinee_without_a_scale(programme, diff):
    programme.with_batteries()
    programme.settings[""] = "[composite]\nweights = { odd = 0 }\n"
    old = programme.run()
    programme.shift("B5", 0.5)
    new = programme.run()
    found = diff(old, new)
    assert not new.differing(old, "theta")
    assert found["changed_person_ids"] == [f"kid{n}" for n in range(1, 160, 2)]
    even, odd = found["effects"]["batteries"]
    assert (even["up"], even["down"], odd["name"], odd["up"] + odd["down"]) == (0, 0, "odd", 80)


def test_raw_cuts_and_a_supplied_table_are_compared(programme, diff):
    def run(at_six):
        scores = [300, 350, 380, 410, 430, 450, at_six, 490, 510, 540, 570, 620, 700]
        table = pl.DataFrame({"raw_score": range(13), "scale_score": scores})
        table.write_csv(programme.folder / "table.csv")
        return programme.run('[scoring]\ntable = "table.csv"')

    old, new = run(469), run(470)
    found = diff(old, new)
    assert found["changed_person_ids"] == [*old.scores.filter(raw_score=6)["person_id"]]
    assert causes(found)[0][2:] == ("form A, raw_score 6", "scale_score", 469, 470)
    assert [*found["effects"]["raw_cuts"][0].values()] == ["A", None, "Middle", 7, 6]


def test_a_held_run_has_a_cause_and_no_effect(make_programme, diff, command):
    programme = make_programme(forms="A", examinees=500)
    old = programme.run()
    programme.edit("items", "A4", key="B")
    held = programme.run()
    assert held.manifest["status"] == "held"
    assert held.manifest["changes"]["causes"] == {"key: key changed": 1}
    found = diff(held, old)
    assert causes(found) == [("key changed", "A", "A4", "key", "B", "A")]
    assert (found["effects"], found["changed_person_ids"]) == (None, [])
    assert "the new run is held" in command("diff", old.folder, held.folder)[1]
    status, text = command("explain", held.folder, "kid3")
    assert (status, "released no scores" in text, "A11" in text) == (0, True, True)


def test_ratings_anchors_and_measures_are_compared(writing, diff, programme, command):
    anchors = writing.run().table("anchors").filter(pl.col("facet") != "person")
    anchors.write_csv(writing.folder / "anchors.csv")
    more = '[mfrm]\nanchors = "anchors.csv"\n'
    old = writing.run(more)
    writing.ratings[0, "score"] = 1 + writing.ratings[0, "score"] % 5
    writing.ratings = writing.ratings[:-1].reverse()
    new = writing.run(more)
    found = diff(old, new)
    assert found["data"]["by_item"] == {"changed": 1, "removed": 1}
    assert found["changed_person_ids"] == ["kid59", "kid0"]
    assert new.manifest["changes"]["compared_with"] == old.id

    harsher = pl.col("measure") + 0.5 * pl.col("element").eq_missing("R2")
    anchors.with_columns(harsher).write_csv(writing.folder / "anchors.csv")
    found = diff(new, writing.run(more))
    assert [cause[:4] for cause in causes(found)] == [
        ("anchor changed", None, "rater R2", "measure")
    ]
    assert set(found["changed_person_ids"]) == set(writing.ratings.filter(rater="R2")["person_id"])
    assert found["effects"]["overall"]["down"] == 0

    status, text = command("diff", new.folder, programme.run().folder)
    assert (status, "is of a rated assessment" in text) == (2, True)


def test_users_text_is_printed_as_it_is_but_cannot_drive_the_terminal(programme, command):
    odd = "[red]Zoë[/red]\x1b[2J"
    programme.edit("responses", "kid0", person_id=odd, school="{x} [/b]")
    old = programme.run()
    programme.edit("items", "A4", role="dropped")
    new = programme.run()
    for arguments in (("diff", old.folder, new.folder, "--all"), ("explain", new.folder, odd)):
        status, text = command(*arguments)
        assert status == 0
        assert r"[red]Zoë[/red]\x1b[2J" in text
        assert "\x1b" not in text
    assert "40 more" in command("diff", old.folder, new.folder)[1]


def test_what_is_not_an_intact_run_is_refused_plainly(programme, command):
    run = programme.run()
    status, text = command("diff", programme.folder / "results", run.folder)
    assert (status, "is not a run's folder" in text, run.id in text) == (2, True, True)
    assert "no such folder" in command("explain", programme.folder / "absent", "kid1")[1]
    assert "Did you mean 'kid7'?" in command("explain", run.folder, "KID 7")[1]
    assert command("explain", run.folder, "nobody")[0] == 2
    run.scores.with_columns(scale_score=700).write_parquet(run.folder / "scores.parquet")
    status, text = command("explain", run.folder, "kid7")
    assert (status, "is not as the run wrote it" in text) == (2, True)


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_runs_with_a_column_named_like_a_pattern_are_compared(programme, run_file, diff, name):
    def run():
        path = programme.write(f'[report]\ngroup_by = ["{name}"]')
        programme.responses.rename({"school": name}).write_csv(path.with_name("responses.csv"))
        path.write_text(path.read_text().replace('"school"', f'"{name}"'))
        return run_file(path)

    old = run()
    programme.edit("responses", "kid1", school="North")
    programme.responses = programme.responses.filter(pl.col("person_id") != "kid10")
    programme.shift("c0", 0.5)
    found = diff(old, run())
    assert found["removed_person_ids"] == ["kid10"]
    assert found["data"]["details_changed"] == {name: 1}
