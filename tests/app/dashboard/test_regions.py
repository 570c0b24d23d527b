import itertools

from fusewatch.app.dashboard.markup.regions import draw, render_regions
from fusewatch.app.forges.comment_text import render_comment
from fusewatch.db.document.regions import Declined, Node, Region, RegionSide, Tensor
from support.runs import make_row, make_run

HOSTILE = "<script>alert(1)</script>\n```"


def region(*nodes, **more):
    side = RegionSide(ops={node.op: 1 for node in nodes}, nodes=nodes, ms=1)
    tensors = [Tensor(shape="4×8")] * 8 + [Tensor(shape="8", is_constant=True)]
    return Region(old=side, new=RegionSide(ms=2), tensors=tensors, **more)


def test_boxes_do_not_overlap_and_each_lies_below_those_that_it_reads():
    wiring = [([0, 1], 2), ([2], 3), ([2, 3], 4), ([4, 8], 5), ([2, 5], 6), ([8], 7)]
    drawn = region(*(Node(op=f"Op{out}", inputs=inputs, outputs=[out], ms=0.1) for inputs, out in wiring))
    drawing = draw(drawn, drawn.old)
    boxes = {box.lines[0]: box for box in drawing.boxes}
    assert boxes["Op5"].lines == ["Op5", "with [8]", "→ 4×8, 100 µs"] and len(drawing.arrows) == 8
    assert sorted(range(2, 7), key=lambda out: boxes[f"Op{out}"].xy[1]) == [2, 3, 4, 5, 6]
    for one, other in itertools.combinations(drawing.boxes, 2):
        across, down = (abs(a - b) for a, b in zip(one.xy, other.xy, strict=True))
        assert across >= (one.w + other.w) / 2 or down >= (one.h + other.h) / 2


def test_an_uploaded_region_stays_text_whatever_its_wiring():
    nodes = [Node(op=HOSTILE, attributes={HOSTILE: HOSTILE}, inputs=[1, 2, -5, 99], outputs=[1, 2, 99])] * 500
    declined = [Declined(by=HOSTILE, reason=HOSTILE, places=2, example=HOSTILE)]
    row = make_row(speed="slower", regions=[region(*nodes, at=HOSTILE)], declined=declined)
    page = render_regions(row)
    assert "<script" not in page and page.count('class="changed"') == 14 and "did not fuse more" in page
    assert "\n````diff\n@@ <script>" in render_comment(make_run([row]), max_chars=65_536)
