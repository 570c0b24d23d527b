"""`bisect --metric` and `explain --metric`, on synthetic costs far beyond any noise."""

import pytest

from support.commands import fusewatch, fusewatch_json
from support.compilers import costly_backend
from support.models import HEADER, RELU
from support.repositories import commit, make_repository

QUICK = ("--threshold", "50", "--budget", "0.3")
# Only the branch that is never taken uses the products, but constant folding computes them all the same.
FOLDS = """
g (float[4] x) => (float[4] y) {
    never = Constant<value = float {1e30}>()
    size = Constant<value = int64[2] {1500, 1500}>()
    largest = ReduceMax<keepdims = 0>(x)
    is_huge = Greater(largest, never)
    y = If(is_huge) <
        then_branch = costly () => (float[4] a) {
            ones = ConstantOfShape<value = float[1] {0.001}>(size)
            p = MatMul(ones, ones)  q = MatMul(p, p)  r = MatMul(q, q)  s = MatMul(r, r)
            total = ReduceMax<keepdims = 0>(s)
            a = Add(x, total)
        },
        else_branch = cheap () => (float[4] b) { b = Neg(x) }
    >
}
"""


@pytest.mark.integration
def test_bisect_follows_the_metric_past_a_commit_that_is_worse_in_another(tmp_path):
    config = 'variant.ours.backend = "ours.py:Ours"'
    files = {"fusewatch.toml": config, "m.onnxtxt": HEADER + RELU, "ours.py": costly_backend()}
    folder = make_repository(tmp_path / "repository", files)
    slow = commit(folder, {"ours.py": costly_backend("work(300)")})
    large = commit(folder, {"ours.py": costly_backend("work(300); self.kept.append(np.ones(10**7))")})
    commit(folder, {"notes.txt": "nothing"})
    ends = ("bisect", "m.onnxtxt", "--variant", "ours", "--good", "git:HEAD~3", "--bad", "git:HEAD", *QUICK)
    found = fusewatch_json(*ends, "--metric", "Peak-Memory", cwd=folder)["bisect"]
    assert (found["symptom"], found["metric"], found["first_bad"]["commit"]) == ("cost", "peak_memory", large)
    assert found["confirmed"] and "--metric peak_memory" in found["explain"]
    unasked = fusewatch(*ends, cwd=folder).stdout
    assert "is worse in compile time" in unasked and f"First bad commit: git:{slow[:12]}" in unasked


@pytest.mark.integration
def test_explain_names_the_optimizer_that_takes_the_compile_time(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(HEADER + FOLDS)
    (tmp_path / "fusewatch.toml").write_text('variant.off.optimization = "off"')
    asked = ("explain", "m.onnxtxt", "--variants", "off,fused", "--metric", "compile_time", *QUICK)
    (row,) = fusewatch_json(*asked, cwd=tmp_path)["rows"]
    assert row["culprits"] == ["ConstantFolding"]
    assert "--metric compile_time" in row["reproduce"]
    assert any("its diff in compile time is" in reason for reason in row["reasons"])


def test_an_unknown_metric_is_refused_with_the_nearest(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(HEADER + RELU)
    done = fusewatch("explain", "m.onnxtxt", "--metric", "memory_peak", cwd=tmp_path, status=2)
    assert "There is no metric 'memory_peak'. " in done.stderr
