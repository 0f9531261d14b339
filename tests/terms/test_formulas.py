"""The formula interpreter. FUZZ_ROUNDS=100000 runs the fuzz test for longer."""

import os
import random
import warnings

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import PredefinedSplit

import dsurv
from dsurv import HazardBoosting, HazardLasso, HazardRegression, make_target
from dsurv.data.outcome import read_outcome
from dsurv.terms.encoder import Encoder

N = 120
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.uniform(1, 3, N),
        "z": rng.normal(size=N),
        "age (years)": rng.normal(40, 8, N),
        "paid": rng.random(N) < 0.5,
        "code": rng.integers(1, 5, N),
        "g": rng.choice(["north", "south", "west"], N),
        "h": pd.Categorical(rng.choice(["u", "v"], N), ["v", "u"]),
    }
)
Y = make_target(rng.integers(1, 6, N), rng.random(N) < 0.7)


def encoder_of(formula, frame=FRAME, weight=None):
    encoder, weight = Encoder(formula, [], True), np.ones(len(frame)) if weight is None else weight
    encoder.fit(frame, read_outcome(np.resize(Y, len(frame))), weight * 1.0)
    return encoder


def matrix(formula, frame=FRAME):
    return encoder_of(formula, frame).transform(frame)


SHARED_WITH_FORMULAIC = [
    *["x", "`age (years)`", "paid", "g", "h", "C(code)", "C(paid)", "C(code // 2)", "C(x > 2)"],
    *["C(g, contr.sum)", "C(g, contr.treatment('south'))", "C(g, Treatment(reference='west'))"],
    *["C(g, contr.SAS)", "C(code, contr.poly)", "C(code, contr.poly(scores=[1, 2, 5, 9]))"],
    *["C(code, Helmert)", "C(code, contr.helmert(reverse=False, scale=True))", "C(code, Diff)"],
    *["C(code, contr.diff(backward=False))", "C(code, levels=[3, 1, 2, 4])"],
    *["C(g, [[1, 0], [0, 1], [-1, -1]])", "C(g, {'up': [-1, 0, 1]})"],
    *["C(np.where(z > 0, 'high', 'low'))", "C(np.digitize(x, [1.5, 2.5]))", "C(np.floor(x))"],
    *["center(x)", "scale(`age (years)`)", "standardize(z)", "scale(x, center=False)"],
    *["bs(x, df=4)", "bs(z, knots=[-0.5, 0.5], degree=2)", "bs(x, 4, include_intercept=True)"],
    "bs(z, df=4, lower_bound=-1, upper_bound=1, extrapolation='zero')",
    "bs(z, knots=[0], lower_bound=-1, upper_bound=1, extrapolation='extend')",
    "cr(z, knots=[0], lower_bound=-1, upper_bound=1, constraints='center')",
    "cc(z, df=4, lower_bound=-1, upper_bound=1, constraints='center')",
    *["cr(x, df=4, constraints=None)", "poly(x, 3)", "poly(x, 2, raw=True)"],
    *["np.log(x)", "{x % 1}", "I((x > 2) & ~paid)", "I(g.isin(['north']))", "z.clip(lower=0)"],
    *["I(x.between(1, 2).astype(int))", "np.round(x, 1)", "Q('age (years)')", "I(h == 'u')"],
]


def assert_as_formulaic(formula):
    encoder, theirs = (
        encoder_of(formula),
        formulaic.model_matrix(formula, FRAME, na_action="ignore").iloc[:, 1:],
    )
    assert encoder.names == theirs.columns.tolist()
    assert_allclose(encoder.transform(FRAME), theirs.to_numpy(float), atol=1e-9)


@pytest.mark.parametrize("formula", SHARED_WITH_FORMULAIC)
def test_each_call_against_formulaic(formula):
    assert_as_formulaic(formula)
    assert_as_formulaic(f"z:{formula}")


@given(
    parts=st.lists(
        st.sampled_from(SHARED_WITH_FORMULAIC[:12]), min_size=4, max_size=4, unique=True
    ),
    signs=st.lists(st.sampled_from(["+", "*", ":", "/", "-", "%in%"]), min_size=3, max_size=3),
    form=st.sampled_from(["{} {} {} {} {} {} {}", "({0} + {2}) {3} ({4} {1} {6} + z)**2"]),
)
def test_the_operators_against_formulaic(parts, signs, form):
    pieces = [piece for pair in zip(parts, [*signs, ""], strict=True) for piece in pair]
    assert_as_formulaic(form.format(*pieces))


def test_natural_splines_are_those_of_r():
    """predict(ns(x, df = 3), c(-1, 3, 10, 25))."""
    encoder = encoder_of("ns(x, df=3)", pd.DataFrame({"x": [1, 2, 2, 3.5, 4, 6, 7.5, 9, 12, 20]}))
    expected = [
        [0.225352403, -0.522817574, 0.297465172],
        [-0.175381498, 0.466998436, -0.265706007],
        [0.428952211, 0.424926563, -0.109062188],
        [-0.700078771, 0.424182749, 1.275896022],
    ]
    assert_allclose(encoder.transform(pd.DataFrame({"x": [-1, 3, 10, 25]})), expected, atol=1e-8)


NAMES = ["a", "CD4+", "CD4-", "lambda", "ph.ecog", "\N{MICRO SIGN}g", "x y", "_0", "np", "s", 3]
# A term over the columns {0} and {1}, and its columns by hand from their values as floats.
BY_HAND = {
    "{0}": lambda a, b: [a],
    "{0}:{1}": lambda a, b: [a * b],
    "I({0}**4)": lambda a, b: [a**4],
    "I({0}^2 + {1})": lambda a, b: [a * a + b],
    "I({0} + {1})": lambda a, b: [a + b],
    "I(-{0} * {1} * {0})": lambda a, b: [-a * b * a],
    "np.log1p({0} / (1 + {1}))": lambda a, b: [np.log1p(a / (1 + b))],
    "exp10(np.sign({0}))": lambda a, b: [10 ** np.sign(a)],
    "I(scale({0}) * scale({0}) - center({1}))": lambda a, b: [
        (a - a.mean()) ** 2 / a.var(ddof=1) - b + b.mean()
    ],
    "np.where({0} > {1}, {0}, 0.5)": lambda a, b: [np.where(a > b, a, 0.5)],
    "I(({0} > 0.5) | ({1} == 0))": lambda a, b: [(a > 0.5) | (b == 0)],
    "poly({0}, 4, raw=True)": lambda a, b: [a, a**2, a**3, a**4],
    "C(`the site`)": lambda a, b: [np.arange(N) % 3 == k for k in (1, 2)],
}


@given(
    names=st.permutations(NAMES),
    kinds=st.lists(st.sampled_from([bool, np.int32, np.int64, "Int64", float]), min_size=2),
    terms=st.lists(st.sampled_from(list(BY_HAND)), min_size=1, max_size=4, unique=True),
    seed=st.integers(0, 10**6),
)
def test_fitted_single_and_loaded_rows_equal_columns_by_hand(
    tmp_path_factory, names, kinds, terms, seed
):
    rng, terms = np.random.default_rng(seed), sorted(terms, key=lambda own: ":" in own)
    frame = pd.DataFrame({"the site": np.resize(["A", "__missing__", "b"], N)})
    for name, kind in zip(names[:2], kinds, strict=False):
        frame[name] = pd.Series(rng.integers(2 if kind is bool else 200_000, size=N)).astype(kind)
    a, b = (frame[name].to_numpy(float) for name in names[:2])
    columns = np.column_stack([own for term in terms for own in BY_HAND[term](a, b)]) * 1.0
    formula = " + ".join(terms).format(*(f"`{name}`" for name in names[:2]))
    options = {"alpha": 0.002, "refit": False, "l1_ratio": 0.5, "tol": 1e-9}
    model = HazardLasso(formula=formula, **options).fit(frame, Y)
    assert_allclose(model.fit_.encoder.transform(frame), columns, 1e-9, 1e-9)
    expected = columns @ model.coef_
    model.save(path := tmp_path_factory.mktemp("models") / "model.dsurv")
    assert_allclose(dsurv.load(path).predict(frame), expected, atol=1e-8)
    assert_allclose([model.predict(frame[k : k + 1])[0] for k in range(5)], expected[:5], atol=1e-8)


@pytest.mark.parametrize("name", ["lambda", "ph.ecog", "\N{MICRO SIGN}g", "_0", "in.sub"])
def test_a_name_needs_no_backticks_in_a_call(name):
    frame = FRAME[["x"]].assign(**{name: FRAME.code})
    formula = f"np.log({name}) + I({name}.isin([1, 2]) * x) + C({name})"
    encoder = encoder_of(formula, frame)
    assert encoder.names[2] == f"C({name})[T.2]"
    assert_allclose(
        encoder.transform(frame).T[:2], [np.log(FRAME.code), (FRAME.code < 3) * FRAME.x]
    )


@pytest.mark.parametrize(
    "formula",
    ["bs(z, df=6)", "ns(z, df=4)", "cr(z, df=4)", "cc(z, df=4)", "poly(z, 3)", "scale(z)"],
)
def test_what_a_call_learns(formula):
    weight = np.random.default_rng(0).integers(0, 4, N)
    repeated = encoder_of(formula, FRAME.loc[FRAME.index.repeat(weight)])
    assert_allclose(
        encoder_of(formula, weight=weight).transform(FRAME), repeated.transform(FRAME), atol=1e-9
    )
    model = HazardRegression(formula=formula).fit(FRAME, Y)  # so none holds the intercept
    assert np.isfinite(model.predict(FRAME.assign(z=5 * FRAME.z))).all()


def test_b_splines_are_held_at_the_edge_and_natural_ones_go_straight():
    beyond = pd.DataFrame({"x": FRAME.x.max() + np.arange(4)})
    assert_allclose(np.diff(encoder_of("bs(x, df=5)").transform(beyond), axis=0), 0, atol=1e-12)
    for formula in ("ns(x, df=3)", "cr(x, df=3)"):
        assert_allclose(np.diff(encoder_of(formula).transform(beyond), 2, axis=0), 0, atol=1e-9)
    with pytest.raises(ValueError, match="row 1 lies outside"):
        encoder_of("bs(x, df=5, extrapolation='raise')").transform(beyond)


@pytest.mark.parametrize("formula", ["bs(x, df=6)", "ns(x, df=4)"])
@pytest.mark.parametrize("sign", [1, -1])
def test_knots_that_are_tied_with_the_edge_are_dropped(formula, sign):
    columns = matrix(formula, pd.DataFrame({"x": sign * FRAME.z.clip(lower=0)}))
    assert np.linalg.matrix_rank(columns - columns.mean(axis=0)) == columns.shape[1] > 1


def test_a_dot_takes_every_column_but_the_clusters():
    frame = FRAME.iloc[:, :3].set_axis([0, 1, ("a", 2)], axis=1).assign(site=np.arange(N) % 20)

    def fit(formula):
        return HazardLasso(formula=formula, cluster="site").fit(frame, Y).coef_names_

    assert fit(".") == fit(". - site") == [0, 1, ("a", 2)]
    assert fit("`0`:`1` + s(`1`, n_basis=4)") == [1, "0:1", "s(1)[1]", "s(1)[2]"]
    with pytest.raises(ValueError, match="'site', which is the cluster"):
        fit("`0` + site")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + x**2", r"write I\(x\*\*2\)"),
        ("x^3", r"write I\(x\*\*3\)"),
        ("x * x", "with itself"),
        ("2 * x", r"I\(x / 10\)"),
        ("z + x / 10", r"I\(x / 10\)"),
        ("x - 50", "the number 50"),
        ("I(g == 'North')", "'North' is not among the levels of g"),
        ("g.isin(['north', 'east'])", "'east' is not among the levels of g"),
        ("np.isin(h, [1])", "1 is not among the levels of h"),
        ("I(h > 'v')", "h is a factor"),
        ("h.between('v', 'u')", "h is a factor"),
        ("np.log(code - 1).astype(int)", "infinite"),
        ("I(sqrt(z) > 1)", "missing in row"),
        ("np.digitize(log(z), [0])", "missing in row"),
        ("strata(g)", r"tv\(C"),
        ("offset(x)", "No term has a fixed coefficient"),
        ("as.factor(g)", r"as in C\(a\)"),
        ("log(x, base=2)", "1 plain argument"),
        ("np.clip(x, a_min=1, a_max=2)", "without names"),
        ("C(g, ref='west')", "but it got an unexpected keyword argument 'ref'"),
        ("I(paid ^ paid)", "ambiguous"),
        (". - Code", "Did you mean 'code'"),
        ("np.log(Paid)", "Did you mean 'paid'"),
        ("Surv(time, status) ~ x", "no outcome"),
        ("x + (1 | g)", "as frailty"),
        ("I(x > 1 & z > 0)", "with the brackets"),
        ("I(~code)", "only flags"),
        ("x.clip(upper=x.quantile(0.99))", r"x.quantile\(\) is not among.*as a column of X"),
        ("I(x - x.mean())", r"use center\(\)"),
        ("I(g * 2)", "needs numbers"),
        ("I(x + 9**9**9)", "infinite"),
        ("I(bs(x, df=3) * z)", "inside another call"),
        ("poly(paid, 2)", "more distinct values"),
        ("bs(x, df=2)", "df of at least 3"),
        ("bs(x, df=10**8)", "df must be from"),
        ("C(g, contr.treatment('east'))", "'east' is not among its levels"),
        ("C(code, levels=[1, 2])", "has the level"),
        ("np.log(x", "ends too soon"),
        ("x z", "'z' is out of place"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("I(" + "-" * 5000 + "x)", "formula has"),
        ("*".join(f"I(x + {k})" for k in range(40)), "multiplies out"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        encoder_of(formula)


@pytest.mark.parametrize(
    ("in_r", "in_python"),
    [
        ("factor(code)", "C(code)"),
        ("poly(x, 2, raw=TRUE) + scale(z, scale=FALSE)", "x + I(x**2) + center(z)"),
        ("ns(x, knots=c(1.5, 2))", "ns(x, knots=[1.5, 2])"),
        ("ifelse(paid, pmax(x, 2), pmin(z, 0))", "np.where(paid, x.clip(2), z.clip(upper=0))"),
        ("floor(x) + ceiling(z)", "np.floor(x) + np.ceil(z)"),
    ],
)
def test_spellings_from_r(in_r, in_python):
    assert_allclose(matrix(in_r), matrix(in_python))


def test_a_level_that_is_declared_but_unused_can_be_named():
    frame = FRAME.assign(h=FRAME.h.cat.add_categories("w"))
    assert_array_equal(matrix("h.isin(['u', 'w'])", frame)[:, 0], frame.h == "u")


PIECES = r"""
    + - * / : ** ^ %in% ~ | . , ( ) ( ) [ ] { } = == > & ` ' " \ # 0 1 2 1e308 10**12 -1 np.inf
    I( C( s( tv( bs( ns( cr( cc( poly( scale( np.where( np.clip( .isin( .astype( .round(
    df= knots= degree= levels= constraints= None True 'a' [] open lambda
"""


def test_fuzzed_formulas_are_refused_or_usable():
    rounds, n_usable = int(os.environ.get("FUZZ_ROUNDS", 2000)), 0
    pieces = [*PIECES.split(), "", "", " ", "\n", "\0"]
    for seed in range(rounds):
        chance = random.Random(seed)
        formula = chance.choice(["", " + ", ":"]).join(chance.choices(SHARED_WITH_FORMULAIC, k=2))
        for _ in range(chance.choice([1, 1, 2, 4])):
            start = chance.randrange(len(formula) + 1)
            end = start + chance.choice([0, 0, 1, 1, 3, 8])
            formula = (
                formula[:start] + chance.choice([*pieces, *SHARED_WITH_FORMULAIC]) + formula[end:]
            )
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            try:
                encoder = encoder_of(formula)
            except ValueError, TypeError:
                continue
        n_usable += 1
        whole = encoder.transform(FRAME)
        assert whole.shape == (N, len(encoder.names)), formula
        assert_allclose(encoder.transform(FRAME[7:8]), whole[7:8], 1e-9, 1e-9, err_msg=formula)
    assert 0 < n_usable < rounds


@pytest.mark.parametrize("formula", [None, "g + h * x"])
def test_arrow_tables_and_columns(formula):
    expected = HazardRegression(formula=formula).fit(FRAME, Y)
    table = pa.Table.from_pandas(FRAME)
    for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        model = HazardRegression(formula=formula).fit(X, Y)
        assert model.coef_names_ == expected.coef_names_
        assert_array_equal(model.predict(X), expected.predict(FRAME))
        assert len(dsurv.plot.survival(model, X, by="h").lines) == 2
    clustered = HazardRegression(formula="x", frailty="g").fit(table, Y)
    assert_array_equal(clustered.predict(table), clustered.predict(FRAME))


@pytest.mark.parametrize("kind", ["Int64", "int64[pyarrow]"])
def test_an_index_of_another_type_with_the_same_labels(kind):
    weight = pd.Series(1, FRAME.index.astype(kind))
    assert HazardLasso().fit(FRAME, Y, weight).weight_type_ == "frequency"
    with pytest.raises(ValueError, match="disagree, first in row 0"):
        HazardLasso().fit(FRAME, Y, weight[::-1])


def test_a_selector_never_takes_one_column_for_another():
    frame = pd.DataFrame({"signal": Y["time"] + 2 * FRAME.z, "noise": FRAME.x})
    selector = SelectFromModel(HazardLasso(formula="noise + signal")).fit(frame, Y)
    assert selector.get_feature_names_out().tolist() == ["signal"]
    assert_array_equal(selector.transform(frame[["noise", "signal"]]), frame[["signal"]])
    with pytest.raises(ValueError, match="same order"):
        selector.transform(frame)


def test_predefined_folds_are_by_row():
    subject, second = np.divmod(np.arange(N), 2)
    y = make_target(2 + second, second * Y["event"], entry=2 * second, subject=subject)
    folds = PredefinedSplit(subject % 3)
    risks = [
        HazardBoosting(cv=cv).fit(FRAME[["x"]], y).cv_risk_
        for cv in (folds, list(folds.split()), PredefinedSplit(np.arange(N // 2) % 3))
    ]
    assert_array_equal(risks, [risks[0]] * 3)
    with pytest.raises(ValueError, match="folds for 7 rows"):
        HazardBoosting(cv=PredefinedSplit(np.arange(7) % 3)).fit(FRAME[["x"]], y)
