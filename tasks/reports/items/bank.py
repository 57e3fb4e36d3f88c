"""Keys, DIF, linking and drift, and how this run's numbers were made."""

import polars as pl

from ....schemas.errors import counted
from ....schemas.study.items import Policy
from ...formats import HIDDEN, hidden_in_line, number, p_value, percent, places, whole, words
from ..documents.charts import Chart, Points, Rule
from ..documents.document import Block, Column, Figure, Marked, Section, Table, Terms, Text
from .report import BATTERY, BOOKLET, ITEM, ItemReport, filter_battery

LINKED = (BATTERY, Column("forms", "Forms"))
METHODS = {
    "mean_mean": "Mean/mean",
    "mean_sigma": "Mean/sigma",
    "haebara": "Haebara",
    "stocking_lord": "Stocking-Lord",
}
DIF_CLASSES = {"A": "negligible", "B": "moderate", "C": "large"}
MOST_DIF_CHARTS = 12

MODELS = {
    "rasch": "Rasch",
    "1pl": "one-parameter logistic",
    "2pl": "two-parameter logistic",
    "3pl": "three-parameter logistic",
    "pcm": "partial credit",
    "gpcm": "generalised partial credit",
    "grm": "graded response",
}
THETAS = {
    "wle": "Warm's weighted likelihood estimate",
    "ml": "Maximum likelihood",
    "eap": "The posterior mean (EAP)",
    "map": "The posterior mode (MAP)",
}
BANDS = {
    "personal": "theta plus and minus a normal quantile times the personal standard error: the "
    "model's, multiplied by PSEM / IRT SEM where that is above 1. PSEM is the larger of the "
    "item-level and subtest-level estimates",
    "model": "theta plus and minus a normal quantile times the model's standard error",
    "calibrated": "the calibrated band, which is scoreband's own method and not a published one. "
    "It is a posterior interval that allows for variation between subtests, guessing and careless "
    "errors, widened where needed to hold the reported score",
}
STATES = {"multiple": "Multiple marks"}
TREATMENTS = {"wrong": "wrong", "ignore": "ignored"}


def describe_keys(report: ItemReport) -> Section:
    """The key check. It shows only doubtful items, as the report circulates and keys are secret."""
    options = report.table("options")
    if options is None or report.items["key"].is_null().all():
        return Section("Key check", [])
    item = ("form", "battery", "item_id")
    options = options.with_columns(answers=pl.sum("n").over(item))
    doubtful = options.filter(pl.col("likely_key").any().over(item))
    if doubtful.is_empty():
        text = "No wrong option behaves like a key. Every option's statistics are in options.csv."
        return Section("Key check", [Text(text)])
    rows = report.hide_small(doubtful.to_dicts(), "answers", "share", "r_option_rest")
    for row in rows:
        row["verdict"] = "Key" if row["score"] else ""
        if row["likely_key"]:
            row["verdict"] = Marked("Likely key")
    columns = [
        *BOOKLET,
        ITEM,
        Column("option", "Option"),
        Column("share", "Chosen by", percent),
        Column("r_option_rest", "Correlation with the rest", number),
        Column("verdict", "Reading"),
    ]
    note = "The right answer should be the one that stronger examinees choose. "
    note = (note + report.explain_hidden(rows)).strip()
    return Section("Key check", [Table.of("Items whose key is in doubt", rows, columns, note)])


def describe_dif(report: ItemReport) -> Section:
    """The section on DIF: counts by ETS class, effect sizes, and the items in classes B and C."""
    title, table = "Differential item functioning", report.table("dif")
    if table is None:
        return Section(title, [])
    table = table.drop_nulls("ets_class").filter(
        pl.min_horizontal("n_reference", "n_focal") >= report.minimum
    )
    if table.is_empty():
        return Section(title, [Text("No item was answered by enough examinees of both groups.")])
    grade = pl.col("ets_class").str.head(1)
    table = table.with_columns(groups=pl.format("{}: {} against {}", "by", "focal", "reference"))
    counts = table.group_by("battery", "groups", maintain_order=True).agg(
        *((grade == name).sum().alias(name) for name in DIF_CLASSES)
    )
    groups = Column("groups", "Comparison")
    classes = [Column(name, f"{name} ({size})", whole) for name, size in DIF_CLASSES.items()]
    columns = [
        BATTERY,
        groups,
        ITEM,
        Column("n_focal", "Focal n", whole),
        Column("n_reference", "Reference n", whole),
        Column("delta", "MH delta", number),
        Column("se_delta", "SE", number),
        Column("effect_size", "SMD / SD", number),
        Column("p", "p", p_value),
        Column("ets_class", "Class", marked=lambda name: name[0] == "C"),
    ]
    charts = [
        Chart(
            "Item (in the order of dif.csv)",
            "Mean difference (item SDs)",
            [
                *(
                    Points(in_class["order"], in_class["effect_size"], f"{name} ({size})")
                    for name, size in DIF_CLASSES.items()
                    for in_class in [comparison.with_row_index("order", 1).filter(grade == name)]
                ),
                Rule(y=0),
            ],
            title=", ".join(filter(None, names)),
        )
        for names, comparison in table.group_by("battery", "groups", maintain_order=True)
    ]
    reading = "Below zero, an item is harder for the focal group than for matched examinees."
    if len(charts) > MOST_DIF_CHARTS:
        reading += f" The first {MOST_DIF_CHARTS} of {len(charts)} comparisons are drawn."
    note = "Mantel-Haenszel, or Mantel's test for polytomous items (AA to CC). All are in dif.csv."
    flagged = table.filter(grade != "A").sort("ets_class", descending=True, maintain_order=True)
    blocks = [
        Table.of("Items in each ETS class", counts.to_dicts(), [BATTERY, groups, *classes]),
        Figure("Size of DIF", reading, charts[:MOST_DIF_CHARTS]),
        Table.of("Items with moderate or large DIF", flagged.to_dicts(), columns, note),
    ]
    return Section(title, blocks)


def describe_linking(report: ItemReport) -> Section:
    """The section on linking constants, anchor drift, and what the drift does to the levels."""
    blocks: list[Block] = []
    if (links := report.table("linking")) is not None:
        anchors = {True: "All", False: "Without drifting"}
        rows = [
            row | {"method": METHODS.get(row["method"]), "used": anchors[row["with_drifting"]]}
            for row in links.to_dicts()
        ]
        columns = [*LINKED, Column("used", "Anchors"), Column("anchors", "Number", whole)]
        columns += [Column("method", "Method")]
        columns += [Column(key, key.title(), places(3)) for key in ("slope", "intercept")]
        note = "From a free calibration of these data to the bank. The methods should agree."
        blocks.append(Table.of("Linking constants", rows, columns, note))
    if (drift := report.table("drift")) is not None:
        blocks += _describe_drift(report, drift)
    if (impact := report.table("drift_impact")) is not None:
        blocks.append(_tabulate_impact(report, impact))
    return Section("Linking and drift", blocks)


def _describe_drift(report: ItemReport, drift: pl.DataFrame) -> list[Block]:
    charts = []
    for battery in report.result.batteries:
        anchors = filter_battery(drift, battery).with_row_index("order", 1)
        marks = [
            Points(subset["order"], subset["displacement"], label, 1.96 * subset["se"].fill_null(0))
            for label, drifting in (("Stable", False), ("Drifting", True))
            for subset in [anchors.filter(pl.col("drifting") == drifting)]
        ]
        labels = ("Anchor (in the order of drift.csv)", "Displacement (theta units)")
        if anchors.height:
            charts.append(Chart(*labels, [*marks, Rule(y=0)], title=battery.name))
    reading = (
        f"{drift['drifting'].sum()} of {counted(drift.height, 'anchor')} drifted. Above zero, an "
        "item has become harder than the bank says; the bars are 95% intervals."
    )
    by_size = drift.sort("drifting", pl.col("displacement").abs(), descending=True, nulls_last=True)
    rows = [
        row | {"verdict": Marked("Drifting") if row["drifting"] else ""}
        for row in by_size.to_dicts()
    ]
    columns = [
        *LINKED,
        ITEM,
        Column("n", "n", whole),
        Column("displacement", "Displacement", number),
        Column("se", "SE", number),
        Column("robust_z", "Robust z", number),
        Column("p", "p", p_value),
        Column("verdict", "Reading"),
    ]
    table = Table.of("Anchors, from the most displaced", rows, columns)
    return [Figure("Drift of the anchors", reading, charts), table]


def _tabulate_impact(report: ItemReport, impact: pl.DataFrame) -> Table:
    shares = ("share_with_drifting", "share_without_drifting")
    rows = []
    for battery in report.result.batteries:
        levels = filter_battery(impact, battery)
        examinees = filter_battery(report.forms, battery)["attempted"].sum()
        hidden = hidden_in_line((levels[shares[0]] * examinees).round(), report.minimum)
        rows += [
            row | dict.fromkeys(shares, HIDDEN) if hide else row
            for row, hide in zip(levels.to_dicts(), hidden, strict=True)
        ]
    columns = [
        BATTERY,
        Column("level", "Level"),
        Column(shares[0], "As reported", percent),
        Column(shares[1], "Without the drifting anchors", percent),
    ]
    return Table.of("Examinees at each level", rows, columns, report.explain_hidden(rows))


def describe_methods(report: ItemReport) -> Section:
    """The section that states the model, estimator, band and scale that this run used."""
    setup = report.setup
    scoring, scale = setup.scoring, setup.scale
    used = report.items["model"].drop_nulls().unique(maintain_order=True)
    metrics = sorted({f"{item.D:g}" for item in report.parameters.values()})
    calibrated = any(battery.calibration for battery in report.result.batteries)
    states = [
        f"{STATES.get(state, words(state))}: {TREATMENTS[policy.calibration]} in calibration, "
        f"{TREATMENTS[policy.scoring]} in scoring."
        for state, policy in setup.missing
        if isinstance(policy, Policy)
    ]
    band = BANDS[scoring.band]
    link = "with any items from the bank held fixed"
    if setup.link in METHODS:
        link = f"with new items carried onto the bank's scale by the {METHODS[setup.link]} method"
    basis = "the raw score" if scoring.by_raw_score else "the pattern of answers"
    ability = f"{THETAS[scoring.theta]}, from {basis}."
    if setup.has_supplied_table:
        ability = "From the raw score, by the programme's own table."
    model = words(", ".join(MODELS[name] for name in used))
    if metrics:
        model += f"; D = {', '.join(metrics)}"
    parameters = f"Marginal maximum likelihood, {link}." if calibrated else "From the bank."
    terms = {
        "Model": f"{model}.",
        "Item parameters": parameters,
        "Missing responses": " ".join([*states, "An item not administered is never wrong."]),
        "Ability": ability,
        "Band": f"{percent(scoring.level, 0)}: {band}. "
        "The band of a zero or perfect score runs to the end of the scale.",
        "Flags": f"Each is set to catch {percent(scoring.false_alarm_rate)} of examinees who "
        "answer as the model expects.",
    }
    if scale:
        terms["Scale"] = (
            f"{scale.slope:g} \N{MULTIPLICATION SIGN} theta + {scale.intercept:g}, rounded with "
            "halves away from zero, kept within the scale's ends, and then classified."
        )
    if len(report.result.batteries) > 1:
        terms["Composite"] = (
            "The weighted mean of the batteries' thetas. Its personal error is the larger of "
            "theirs combined and of the spread between them."
        )
    terms["Privacy"] = (
        f"No examinee is named. Summaries of fewer than {report.minimum} examinees are hidden."
    )
    terms["Source"] = "Lohman and Al-Mahrazi, Personal Standard Errors of Measurement."
    return Section("Methods", [Terms(terms)])
